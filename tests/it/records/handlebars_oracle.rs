//! Compiled templates render what Handlebars does, where the two languages are meant to agree.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use super::random::seeded;
use super::rig::{Rig, file, parse};

const CONDITION_PATHS: &[&str] = &["flag", "n", "s", "list", "nothing", "o", "true"];
const NUMBERS: &[&str] = &["n", "o.n", "1", "-2", "(len list)"];
const STRINGS: &[&str] = &["'a'", "\"\"", "o.[a b]"];
const FIXED_PARTS: &[&str] = &[
    "a",
    " ",
    "\n",
    "  \n",
    "<&>",
    "é",
    "\\{{s}} ",
    "{{! note }}",
    "{{{s}}}",
];
const EXPRESSIONS: &[&str] = &[
    "s", "n", "flag", "o.n", "o/n", "this.s", "./s", "o.[a b]", "@root.n", "len list",
];

fn one_of(options: &'static [&'static str]) -> BoxedStrategy<String> {
    select(options).prop_map(str::to_owned).boxed()
}

fn call(
    helpers: &'static [&'static str],
    arguments: Vec<BoxedStrategy<String>>,
) -> BoxedStrategy<String> {
    let write =
        |(helper, arguments): (&str, Vec<String>)| format!("({helper} {})", arguments.join(" "));
    (select(helpers), arguments).prop_map(write).boxed()
}

fn condition(depth: u8) -> BoxedStrategy<String> {
    let simple = prop_oneof![
        one_of(CONDITION_PATHS),
        call(
            &["eq", "ne", "lt", "lte", "gt", "gte"],
            vec![one_of(NUMBERS); 2]
        ),
        call(&["eq", "ne"], vec![one_of(&["s"]), one_of(STRINGS)]),
    ];
    if depth == 0 {
        return simple.boxed();
    }
    let inner = condition(depth - 1);
    prop_oneof![
        3 => simple,
        1 => call(&["not"], vec![inner.clone()]),
        1 => call(&["and", "or"], vec![inner; 2]),
    ]
    .boxed()
}

/// A tag with or without spaces inside it, and with or without a `~` at each end.
fn tag(content: impl Strategy<Value = String> + 'static) -> BoxedStrategy<String> {
    let tilde = one_of(&["", "", "~"]);
    (tilde.clone(), one_of(&["", " "]), content, tilde)
        .prop_map(|(open, space, content, close)| {
            format!("{{{{{open}{space}{content}{space}{close}}}}}")
        })
        .boxed()
}

fn block(name: &'static str, body: BoxedStrategy<String>) -> impl Strategy<Value = String> {
    let branch =
        |head| (head, body.clone()).prop_map(|(head, body): (String, String)| head + &body);
    let optional = |head| {
        option::of(branch(head))
            .prop_map(Option::unwrap_or_default)
            .boxed()
    };
    let parts = vec![
        branch(tag(
            condition(2).prop_map(move |test| format!("#{name} {test}"))
        ))
        .boxed(),
        optional(tag(condition(1).prop_map(|test| format!("else if {test}")))),
        optional(tag(one_of(&["else"]))),
        tag(Just(format!("/{name}"))),
    ];
    parts.prop_map(|parts| parts.concat())
}

fn template(depth: u8) -> BoxedStrategy<String> {
    let mut part = prop_oneof![2 => one_of(FIXED_PARTS), 1 => tag(one_of(EXPRESSIONS))].boxed();
    if depth > 0 {
        let body = template(depth - 1);
        part = prop_oneof![6 => part, 1 => block("if", body.clone()), 1 => block("unless", body)]
            .boxed();
    }
    vec(part, 0..5).prop_map(|parts| parts.concat()).boxed()
}

prop_compose! {
    fn record()(
        s in one_of(&["", "a", " <b> "]),
        n in -2..3,
        flag in any::<bool>(),
        list in vec(Just(1), 0..3),
        inner_n in -2..3,
        inner_text in one_of(&["a", "{{n}}"]),
    ) -> Value {
        let inner = json!({"n": inner_n, "a b": inner_text});
        json!({"s": s, "n": n, "flag": flag, "list": list, "nothing": null, "o": inner})
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn random_templates_render_as_handlebars_renders_them(
        template in template(2),
        records in vec(record(), 4),
    ) {
        let mut handlebars = handlebars::Handlebars::new();
        handlebars.register_escape_fn(handlebars::no_escape);
        let rig = Rig::field("string", &json!(template).to_string());
        let outcomes = rig.outcomes(file(json!(records).to_string()));
        prop_assert_eq!(outcomes.len(), records.len(), "{:?}", outcomes);
        for (outcome, record) in outcomes.iter().zip(&records) {
            let rendered = handlebars.render_template(&template, record).unwrap();
            prop_assert_eq!(&parse(outcome)["v"], &json!(rendered), "{}", record);
        }
    }
}
