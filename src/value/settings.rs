//! The settings that say how to read what an input leaves open.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, error};
use crate::support::names::alike;

/// The `input` section of the config: how to read what an input leaves open.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct InputSettings {
    /// The zone of times that name none: `UTC`, `Europe/London` or `+01:00`.
    pub timezone: Option<String>,
    /// How to read `12/08/2024`.
    pub date_order: Option<DateOrder>,
    /// How to read `13,258`.
    pub decimal_mark: Option<DecimalMark>,
    /// The cells that mean null, in place of `NULL` and `\N`.
    pub null_values: Option<Vec<String>>,
    /// The encoding of an input with no byte order mark, in place of UTF-8.
    pub encoding: Option<String>,
    /// How to read `\t`, `\n` and `\\` in a table.
    pub backslash: Option<Backslash>,
    /// How text spells the value of a `bytes` or `fixed` field.
    pub bytes: Option<BytesEncoding>,
    /// The sheet of a workbook to read, if several have data.
    pub sheet: Option<String>,
}

impl InputSettings {
    /// The encoding to convert from. UTF-8 needs no converting, and is checked record by record.
    pub(crate) fn text_encoding(&self) -> Result<Option<&'static encoding_rs::Encoding>> {
        let Some(label) = &self.encoding else {
            return Ok(None);
        };
        let find = |label: &str| encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
        let found = find(label).or_else(|| find(&label.replace('-', "")));
        let refusal = || {
            error!(
                Config,
                "input.encoding: expected a name such as windows-1252 or utf-16le, got {label:?}"
            )
        };
        Ok(Some(found.ok_or_else(refusal)?).filter(|encoding| *encoding != encoding_rs::UTF_8))
    }

    /// These settings, with those of `others` where they have none.
    #[must_use]
    pub fn or(self, others: &InputSettings) -> InputSettings {
        InputSettings {
            timezone: self.timezone.or_else(|| others.timezone.clone()),
            date_order: self.date_order.or(others.date_order),
            decimal_mark: self.decimal_mark.or(others.decimal_mark),
            null_values: self.null_values.or_else(|| others.null_values.clone()),
            encoding: self.encoding.or_else(|| others.encoding.clone()),
            backslash: self.backslash.or(others.backslash),
            bytes: self.bytes.or(others.bytes),
            sheet: self.sheet.or_else(|| others.sheet.clone()),
        }
    }
}

/// Declares a setting with a few values, each with its name and other spellings.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal $(| $other:literal)*,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $word)] $variant,)+
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(text: D) -> Result<Self, D::Error> {
                crate::support::settings::parsed::<Self, _, _>(text)
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                $(if [$word $(, $other)*].iter().any(|word| alike(text, word)) {
                    return Ok(Self::$variant);
                })+
                Err(error!(Config, "expected {}, got {text:?}", [$($word),+].join(" or ")))
            }
        }
    };
}

choice! {
    /// Which of a date's first two numbers is the day.
    DateOrder {
        /// `dmy`: `12/08/2024` is in August.
        DayFirst = "dmy" | "day-first",
        /// `mdy`: `12/08/2024` is in December.
        MonthFirst = "mdy" | "month-first",
    }
}

choice! {
    /// The sign between a number's whole part and its fraction.
    DecimalMark {
        /// `point`: `13,258` is over thirteen thousand.
        Point = "point" | "." | "dot" | "period",
        /// `comma`: `13,258` is just over thirteen.
        Comma = "comma" | ",",
    }
}

choice! {
    /// What a backslash is in a table.
    Backslash {
        /// `escape`: `\t` is a tab, as MySQL and PostgreSQL write it.
        Escape = "escape",
        /// `text`: a backslash is a backslash, as spreadsheets write it.
        Text = "text",
    }
}

choice! {
    /// How text spells the value of a `bytes` or `fixed` field.
    #[non_exhaustive]
    BytesEncoding {
        /// `text`: the bytes are the text's UTF-8, and a decimal is written as a number.
        Text = "text" | "utf-8",
        /// `base64`, as Debezium writes bytes and decimals.
        Base64 = "base64",
        /// `hex`, with or without `0x` or `\x` in front.
        Hex = "hex",
        /// `latin1`: each character is one byte, as Avro's JSON encoding writes bytes and decimals.
        Latin1 = "latin1" | "iso-8859-1",
    }
}
