//! Compiled templates render what Handlebars itself does, where the two languages are meant to agree.

use fastrand::Rng;
use serde_json::json;

use super::rig::{Rig, file, parse};

fn pick<'a>(rng: &mut Rng, options: &[&'a str]) -> &'a str {
    options[rng.usize(..options.len())]
}

fn condition(rng: &mut Rng, depth: u8) -> String {
    let number = |rng: &mut Rng| pick(rng, &["n", "o.n", "1", "-2", "(len list)"]);
    match rng.u8(..if depth == 0 { 3 } else { 5 }) {
        0 => pick(rng, &["flag", "n", "s", "list", "nothing", "o", "true"]).to_owned(),
        1 => format!(
            "({} {} {})",
            pick(rng, &["eq", "ne", "lt", "lte", "gt", "gte"]),
            number(rng),
            number(rng)
        ),
        2 => format!(
            "({} s {})",
            pick(rng, &["eq", "ne"]),
            pick(rng, &["'a'", "\"\"", "o.[a b]"])
        ),
        3 => format!("(not {})", condition(rng, depth - 1)),
        _ => format!(
            "({} {} {})",
            pick(rng, &["and", "or"]),
            condition(rng, depth - 1),
            condition(rng, depth - 1)
        ),
    }
}

fn tag(rng: &mut Rng, inside: &str) -> String {
    let ([open, close], space) = (
        [(); 2].map(|()| pick(rng, &["", "", "~"])),
        pick(rng, &["", " "]),
    );
    format!("{{{{{open}{space}{inside}{space}{close}}}}}")
}

fn text(rng: &mut Rng, depth: u8) -> String {
    let part = |rng: &mut Rng| match rng.u8(..if depth == 0 { 3 } else { 4 }) {
        0 | 1 => pick(
            rng,
            &[
                "a",
                " ",
                "\n",
                "  \n",
                "<&>",
                "é",
                "\\{{s}} ",
                "{{! note }}",
                "{{{s}}}",
            ],
        )
        .to_owned(),
        2 => {
            let path = pick(
                rng,
                &[
                    "s", "n", "flag", "o.n", "o/n", "this.s", "./s", "o.[a b]", "@root.n",
                    "len list",
                ],
            );
            tag(rng, path)
        }
        _ => {
            let name = pick(rng, &["if", "unless"]);
            let mut heads = vec![format!("#{name} {}", condition(rng, 2))];
            heads.extend((0..rng.u8(..2)).map(|_| format!("else if {}", condition(rng, 1))));
            heads.extend(rng.bool().then(|| "else".to_owned()));
            let body: String = heads
                .iter()
                .map(|head| tag(rng, head) + &text(rng, depth - 1))
                .collect();
            body + &tag(rng, &format!("/{name}"))
        }
    };
    (0..rng.usize(..5)).map(|_| part(rng)).collect()
}

#[test]
fn random_templates_render_as_handlebars_renders_them() {
    let mut handlebars = handlebars::Handlebars::new();
    handlebars.register_escape_fn(handlebars::no_escape);
    let mut rng = Rng::with_seed(4);
    for _ in 0..300 {
        let template = text(&mut rng, 2);
        let records = [(); 4].map(|()| {
            let inner = json!({"n": rng.i8(-2..3), "a b": pick(&mut rng, &["a", "{{n}}"])});
            let (s, list) = (pick(&mut rng, &["", "a", " <b> "]), vec![1; rng.usize(..3)]);
            json!({"s": s, "n": rng.i8(-2..3), "flag": rng.bool(), "list": list, "nothing": null, "o": inner})
        });
        let ours = Rig::field("string", &json!(template).to_string())
            .outcomes(file(json!(records).to_string()));
        assert_eq!(ours.len(), records.len(), "{template:?} {ours:?}");
        for (ours, record) in ours.iter().zip(&records) {
            assert_eq!(
                parse(ours)["v"],
                handlebars.render_template(&template, record).unwrap(),
                "{template:?} {record}"
            );
        }
    }
}
