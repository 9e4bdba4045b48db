//! The helper `format_time`, which writes a time as text.

use jiff::civil::DateTime;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::call::Constants;
use super::declaration::{Declaration, Function, function};
use super::gives::Gives;
use super::kind::Kind;
use super::time::{check_has_parts, zone_option};
use crate::error::{Result, error};
use crate::value::{Checked, Context, Moment, NANOS_PER_SECOND, Problem, Value};

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

pub(super) fn declarations() -> Vec<Declaration> {
    vec![
        Declaration::prepared("format_time", prepare)
            .takes("t", Kind::Time)
            .takes("format", Kind::Constant)
            .option("zone", Kind::Constant)
            .gives(Gives::Text, "`t`, written by a `strftime` pattern"),
    ]
}

fn prepare(constants: &Constants<'_>) -> Result<Function> {
    let pattern = constants.text("format").unwrap_or_default().to_owned();
    check_has_parts("format_time", &pattern)?;
    let zone = zone_option("format_time", constants)?;
    // A mistake in the pattern is found by printing a time with it.
    if let Some(sample) = parts_of(Moment::utc(0, 1), zone.as_ref()) {
        sample
            .to_string(&pattern)
            .map_err(|cause| error!(Config, "format_time's format: {cause}"))?;
    }
    Ok(function(move |arguments| {
        let text = format(
            arguments.value(0),
            &pattern,
            zone.as_ref(),
            arguments.context(),
        )?;
        Ok(Value::Text(arguments.arena().alloc_str(&text)))
    }))
}

fn format<'a>(
    value: Value<'a>,
    pattern: &str,
    zone: Option<&TimeZone>,
    context: Context<'a>,
) -> Checked<String> {
    let Some(mut moment) = value.moment(context)? else {
        let wanted = "a date or a time (the helper `time` reads numbers and other formats)";
        return Err(Problem::expected(wanted, value));
    };
    // A date alone or a time of day alone is the same in every zone.
    let zone = zone.filter(|_| moment.day.is_some() && moment.time.is_some());
    if zone.is_some() {
        moment.offset = Some(moment.offset_or_default(context.conventions)?);
    }
    let Some(parts) = parts_of(moment, zone) else {
        return Err(Problem::expected("a time before the year 10000", value));
    };
    parts.to_string(pattern).map_err(|_| {
        let wanted = format!("a time that has all the parts of {pattern}");
        Problem::expected(wanted, value)
    })
}

/// The time by the wall clock of `zone`, or else by its own. It gives `None` out of jiff's range.
fn parts_of(moment: Moment, zone: Option<&TimeZone>) -> Option<BrokenDownTime> {
    if let Some(zone) = zone {
        let instant = Timestamp::from_nanosecond(moment.count(1, moment.offset?)?).ok()?;
        return Some(BrokenDownTime::from(
            &instant.to_zoned_datetime(zone.clone()),
        ));
    }
    let nanos = moment.time.unwrap_or(0);
    let seconds = moment.day.unwrap_or(0).checked_mul(86_400)?;
    let since_1970 = SignedDuration::new(
        seconds.checked_add(nanos / NANOS_PER_SECOND)?,
        (nanos % NANOS_PER_SECOND) as i32,
    );
    let civil = EPOCH.checked_add(since_1970).ok()?;
    let mut parts = match moment.day {
        Some(_) => BrokenDownTime::from(civil),
        None => BrokenDownTime::from(civil.time()),
    };
    if let Some(offset) = moment.offset {
        parts.set_offset(Some(Offset::from_seconds(offset).ok()?));
    }
    Some(parts)
}
