//! A message's priority, and the number that AMQP carries for it.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, error};
use crate::support::names::excerpt;

/// How urgent a message is, from 0 (the most) to 9. AMQP counts the other way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "u8")]
pub struct Priority(u8);

impl Priority {
    /// 0.
    pub const CRITICAL: Priority = Priority(0);
    /// 1.
    pub const HIGH: Priority = Priority(1);
    /// 3, the default.
    pub const NORMAL: Priority = Priority(3);
    /// 5.
    pub const LOW: Priority = Priority(5);
    /// 9.
    pub const BACKGROUND: Priority = Priority(9);

    /// Its number.
    pub fn get(self) -> u8 {
        self.0
    }

    /// The number that AMQP carries, where 9 is the most urgent.
    ///
    /// A quorum queue on RabbitMQ 4.0 to 4.2 has only two priorities: above 4, and the rest. So
    /// `NORMAL` must be at most 4. That leaves too few numbers below it, and 6, 7 and 8 share one.
    pub(crate) fn to_wire(self) -> u8 {
        match self.0 {
            0 => 9,
            1 => 8,
            2 => 7,
            3 => 4,
            4 => 3,
            5 => 2,
            6..=8 => 1,
            _ => 0,
        }
    }

    pub(crate) fn from_wire(wire: u8) -> Priority {
        Priority(match wire {
            9.. => 0,
            8 => 1,
            7 => 2,
            4..=6 => 3,
            3 => 4,
            2 => 5,
            1 => 7,
            0 => 9,
        })
    }
}

impl Default for Priority {
    fn default() -> Priority {
        Priority::NORMAL
    }
}

impl TryFrom<u8> for Priority {
    type Error = Error;

    fn try_from(number: u8) -> Result<Priority> {
        number.to_string().parse()
    }
}

impl FromStr for Priority {
    type Err = Error;

    fn from_str(text: &str) -> Result<Priority> {
        match text.trim().to_ascii_lowercase().as_bytes() {
            b"critical" => Ok(Priority::CRITICAL),
            b"high" => Ok(Priority::HIGH),
            b"normal" => Ok(Priority::NORMAL),
            b"low" => Ok(Priority::LOW),
            b"background" => Ok(Priority::BACKGROUND),
            [digit @ b'0'..=b'9'] | [digit @ b'0'..=b'9', b'.', b'0'] => Ok(Priority(digit - b'0')),
            _ => Err(error!(
                Config,
                "expected 0 to 9, critical, high, normal, low or background, got {:?}",
                excerpt(text)
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wire_priorities_keep_the_order_and_only_those_above_normal_are_high() {
        let mut previous_wire = u8::MAX;
        for priority in (0..=9).map(Priority) {
            let wire = priority.to_wire();
            assert!(wire <= previous_wire);
            assert_eq!(wire > 4, priority < Priority::NORMAL);
            assert_eq!(Priority::from_wire(wire).to_wire(), wire);
            previous_wire = wire;
        }
    }
}
