//! `work --persistent`, with handlers in Python, Ruby and the shell.

use serde_json::{Value, json};

use super::handlers::is_running;
use crate::support::bus::{Bus, Kind, on_each_bus};
use crate::support::project::{Ran, Running};
use crate::support::{Project, repository, wait_until};

on_each_bus! {
    one_process_handles_every_message_in_order_and_knows_each_try,
    a_handler_that_cannot_start_uses_no_try,
}

const WORK: &str = "work q --persistent --exec 'python3 handler.py'";

/// Writes a Python handler, whose `body` runs for each message. `n` is the message's value.
fn write_handler(project: &Project, body: &str) {
    let body = body.trim_matches('\n').replace('\n', "\n    ");
    let script = format!(
        "import json, os, subprocess, sys, time
def answer(**members):
    sys.stdout.write(json.dumps(members) + '\\n')
    sys.stdout.flush()
def wait_for(name):
    while os.path.isdir('config') and not os.path.exists(name):
        time.sleep(0.01)
open('starts', 'a').write(f'{{os.getpid()}}\\n')
for line in sys.stdin:
    message = json.loads(line)
    n, attempt = message['value'], message['attempt']
    {body}
open('ends', 'a').write(f'{{os.getpid()}}\\n')
"
    );
    project.write("handler.py", script);
}

/// A project whose queue `q` holds the numbers below `count`, and whose messages get one try.
fn numbered(count: u64, handler: &str) -> Project {
    let project = Project::custom(r#""long""#, "fields: '{{n}}'");
    project.configure("consumer.retries", "0");
    project.configure("circuit_breaker.failure_threshold", "100");
    let records: String = (0..count).map(|n| format!("{{\"n\": {n}}}\n")).collect();
    project.pipe("publish k", records).exits(0);
    write_handler(&project, handler);
    project
}

fn work(project: &Project, options: &str) -> Ran {
    project.run(&format!("{WORK} {options}"))
}

/// The lines of a file that handlers append to.
fn noted(project: &Project, name: &str) -> Vec<String> {
    let text = std::fs::read_to_string(project.path(name)).unwrap_or_default();
    text.lines().map(str::to_owned).collect()
}

#[track_caller]
fn assert_dead_letters_say(project: &Project, reasons: &[&str]) {
    let letters = project.run("dlq list --json").exits(0).lines();
    assert_eq!(letters.len(), reasons.len(), "{letters:#?}");
    for (letter, reason) in letters.iter().zip(reasons) {
        let error = letter["error"].as_str().unwrap();
        assert!(error.contains(reason), "expected {reason:?} in {error:?}");
    }
}

fn wait_for_outputs(running: &Running, count: usize) {
    wait_until("the outputs are printed", || {
        running.out().lines().count() == count
    });
}

fn one_process_handles_every_message_in_order_and_knows_each_try(kind: Kind) {
    let bus = Bus::new(
        kind,
        "@copies: {bind: {topic: copy}}, @spares: {bind: {topic: spare}}",
    );
    bus.publish(0..30);
    write_handler(
        &bus.project,
        "
assert message['headers']['subject'] == message['subject']
print('handling', n['insertSize'], 'try', attempt, file=sys.stderr, flush=True)
if n['insertSize'] == 3 and attempt < 3:
    answer(error='not yet', outputs=[n])
elif n['insertSize'] % 10 == 0:
    answer(outputs=[n], message_id=message['message_id'], error=None)
else:
    answer(outputs_to={'copy': [n]})",
    );
    bus.run("work @in --persistent --exec 'python3 handler.py' --to copy --to spare --limit 30")
        .exits(0)
        .says("handling 3 try 3")
        .says("30 finished, 0 dead");
    assert_eq!(bus.numbers("@copies"), Vec::from_iter(0..30));
    assert_eq!(bus.numbers("@spares"), [0, 10, 20]);
    assert_eq!(noted(&bus.project, "starts").len(), 1);
    assert_eq!(noted(&bus.project, "ends").len(), 1);
}

fn a_handler_that_cannot_start_uses_no_try(kind: Kind) {
    let bus = Bus::new(kind, "");
    bus.project.configure("consumer.max_in_flight", "3");
    let work = "work @in --persistent --exec 'echo no database >&2; exit 4'";
    let reason = "the handler cannot start: it ended with exit status: 4: no database";
    bus.run(work).exits(2).says(reason);

    bus.publish(0..5);
    bus.run(work).exits(2).says(reason).says("0 dead");
    assert_eq!(bus.numbers("@in"), [0, 1, 2, 3, 4]);
    assert_dead_letters_say(&bus.project, &[]);
}

#[test]
fn as_many_handlers_run_as_max_in_flight_allows() {
    let project = numbered(
        12,
        "
while len(open('starts').readlines()) < 3:
    time.sleep(0.01)
answer(outputs=[n])",
    );
    project.configure("consumer.max_in_flight", "3");
    let mut printed = work(&project, "--limit 12").exits(0).lines();
    printed.sort_by_key(Value::as_u64);
    assert_eq!(printed, Vec::from_iter(0..12));
    assert_eq!(noted(&project, "starts").len(), 3);
    assert_eq!(noted(&project, "ends").len(), 3);
}

#[test]
fn a_handler_that_dies_or_overruns_fails_that_try_and_is_started_again() {
    let project = numbered(
        5,
        "
if n == 1:
    sys.exit('out of reagent')
if n == 3:
    open('children', 'w').write(str(subprocess.Popen(['sleep', '600']).pid))
    time.sleep(600)
answer(outputs=[n])",
    );
    let ran = work(&project, "--limit 5 --handler-timeout 3s").exits(1);
    assert_eq!(ran.lines(), [0, 2, 4]);
    assert_dead_letters_say(
        &project,
        &["exit status: 1: out of reagent", "did not finish in 3s"],
    );
    let child = project.read("children");
    wait_until("its child has ended", || !is_running(&child));
}

#[test]
fn neither_a_slow_start_nor_an_exit_between_messages_uses_a_try() {
    let project = numbered(2, "");
    let handler = r#"sleep 2; read -r line; printf "{\"outputs\": [7]}""#;
    let ran = project.run(&format!(
        "work q --persistent --limit 2 --handler-timeout 1500ms --exec '{handler}'"
    ));
    assert_eq!(ran.exits(0).lines(), [7, 7]);
}

#[test]
fn a_late_line_is_never_the_answer_to_the_next_message() {
    // The pause lets the next message be sent before the line is printed.
    let project = numbered(
        5,
        "
answer(outputs=[n])
wait_for(f'seen-{n}')
time.sleep(0.1)
if n % 2:
    answer(outputs=['extra'])
else:
    print('some chatter', end='', flush=True)",
    );
    let running = project.start(&format!("{WORK} --limit 5"));
    for n in 0..5 {
        wait_for_outputs(&running, n + 1);
        project.write(&format!("seen-{n}"), "");
    }
    let ran = running
        .wait()
        .exits(0)
        .says(r#"that answer is not used: `{"outputs": ["extra"]}`"#)
        .says("while it had no message: `some chatter`");
    assert_eq!(ran.lines(), [0, 1, 2, 3, 4]);
}

#[test]
fn an_extra_line_that_races_with_the_next_message_is_not_its_answer() {
    let project = numbered(
        400,
        "
answer(outputs=[n])
sum(range(n * 20))
print('chatter', flush=True)",
    );
    let ran = work(&project, "--limit 400").exits(0);
    assert_eq!(ran.lines(), Vec::from_iter(0..400));
}

#[test]
fn a_line_that_is_no_answer_fails_its_own_try_and_no_other() {
    let cases = [
        ("debug\n{\"outputs\": [1]}", "printed `debug`, which is not"),
        (
            "{\"outputs\": [1]}\n{\"outputs\": [2]}",
            "more than one answer",
        ),
        ("{}", "neither outputs nor an error"),
        ("[[1], null, null, null]", "not a JSON object"),
        ("{\"outputs\": {\"n\": 1}}", "not a list"),
        (
            "{\"outputs\": [], \"output\": [1]}",
            "unknown field `output`",
        ),
        ("{\"outputs\": [1], \"outputs\": []}", "duplicate field"),
        ("{\"outputs\": [NaN]}", "which is not an answer"),
        (
            "{\"outputs\": [], \"message_id\": \"x\"}",
            "another message",
        ),
        ("{\"error\": \"\"}", "an error with no text"),
    ];
    let count = cases.len() as u64;
    let project = numbered(
        2 * count,
        "
if n % 2:
    print()
    answer(outputs=[n])
else:
    os.write(1, (json.load(open('cases'))[n // 2] + '\\n').encode())",
    );
    project.write("cases", json!(cases.map(|(line, _)| line)).to_string());
    let ran = work(&project, "--timeout 0").exits(1);
    assert_eq!(ran.lines(), Vec::from_iter((1..2 * count).step_by(2)));
    assert_dead_letters_say(&project, &cases.map(|(_, reason)| reason));
}

#[test]
fn an_endless_line_fails_its_try() {
    let project = numbered(
        2,
        "
while n == 0:
    sys.stdout.write('x' * 65536)
answer(outputs=[n])",
    );
    assert_eq!(work(&project, "--limit 2").exits(1).lines(), [1]);
    assert_dead_letters_say(&project, &["more than 64 MiB"]);
}

#[test]
fn a_handler_that_does_not_flush_is_told_so() {
    let project = numbered(1, "print(json.dumps({'outputs': []}))");
    work(&project, "--limit 1 --handler-timeout 4s")
        .exits(1)
        .says("has not answered yet; if it has printed its answer, it must end the line and flush");
    assert_dead_letters_say(&project, &["flush=True"]);
}

#[test]
fn numbers_keep_every_digit_and_large_messages_pass_both_ways() {
    let schema = r#"{"type": "record", "name": "R", "fields": [
        {"name": "id", "type": "long"}, {"name": "text", "type": "string"},
        {"name": "price",
         "type": {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 10}}]}"#;
    let project = Project::custom(schema, "fields: '{{this}}'");
    let text = "line\né".repeat(100_000);
    let record = json!({"id": 9_007_199_254_740_993_u64, "text": text, "price": "0.1"});
    project.pipe("publish k", record.to_string()).exits(0);
    write_handler(
        &project,
        r#"
output = json.dumps({**n, 'price': 0}).replace('"price": 0', '"price": 12345678901234567890.0123456789')
print('{"outputs": [' + output + ']}', flush=True)"#,
    );
    work(&project, "--limit 1 --to k").exits(0);
    let outputs = project.run("consume q --timeout 0").exits(0).lines();
    let mut expected = record;
    expected["price"] = json!("12345678901234567890.0123456789");
    assert!(outputs.len() == 1 && outputs[0]["value"] == expected);
}

#[test]
fn outputs_for_a_key_that_the_worker_lacks_fail_the_try() {
    let project = numbered(
        1,
        "answer(outputs=[{'n': 5}], outputs_to={'kk': [{'n': 6}]})",
    );
    work(&project, "--limit 1 --to k").exits(1);
    assert_dead_letters_say(&project, &["no output key kk"]);
    assert_eq!(project.run("consume q --timeout 0").exits(0).out, "");
}

#[test]
fn a_stop_finishes_the_message_and_leaves_no_process() {
    let handler = "
open('children', 'w').write(str(subprocess.Popen(['sleep', '600']).pid))
print('begun', file=sys.stderr, flush=True)
wait_for('go')
answer(outputs=[n])";
    for signal in ["TERM", "KILL"] {
        let project = numbered(2, handler);
        let running = project.start(WORK);
        running.wait_for_log("begun");
        running.signal(signal);
        if signal == "TERM" {
            running.wait_for_log("finishing 1");
            project.write("go", "");
            assert_eq!(running.wait().exits(0).lines(), [0]);
            assert_eq!(noted(&project, "ends").len(), 1);
        }
        let pids = [noted(&project, "starts"), noted(&project, "children")].concat();
        wait_until("all have ended", || !pids.iter().any(|pid| is_running(pid)));
    }
}

#[test]
fn a_reload_replaces_the_handlers_between_messages() {
    let project = numbered(2, "");
    write_handler(
        &project,
        "print('begun', file=sys.stderr, flush=True)\nwait_for('go')\nanswer(outputs=['old'])",
    );
    let running = project.start(&format!("{WORK} --limit 2"));
    running.wait_for_log("begun");
    write_handler(&project, "answer(outputs=['new'])");
    running.signal("HUP");
    running.wait_for_log("reloaded the config");
    project.write("go", "");
    assert_eq!(running.wait().exits(0).lines(), ["old", "new"]);
    assert_eq!(noted(&project, "ends").len(), 2);
}

#[test]
fn after_a_reload_no_handler_starts_until_the_old_one_has_ended() {
    let project = numbered(1, "");
    let handler = r#"import fcntl, sys, time
lock = open('lock', 'w')
fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
for line in sys.stdin:
    print('{"outputs": [1]}', flush=True)
print('ending', file=sys.stderr, flush=True)
time.sleep(2.5)
"#;
    project.write("handler.py", handler);
    let running = project.start(&format!("{WORK} --limit 2"));
    wait_for_outputs(&running, 1);
    running.signal("HUP");
    running.wait_for_log("ending");
    project.pipe("publish k", "{\"n\": 1}\n").exits(0);
    assert_eq!(running.wait().exits(0).lines(), [1, 1]);
}

#[test]
fn behind_a_pipeline_the_message_id_exposes_a_late_answer() {
    let answers_twice = "
for _ in range(2):
    answer(outputs=[n], message_id=message['message_id'])
    time.sleep(1.5)";
    let project = numbered(2, answers_twice);
    let ran = project.run("work q --persistent --exec 'cat | python3 handler.py' --limit 2");
    assert_eq!(ran.exits(1).lines(), [0]);
    assert_dead_letters_say(&project, &["answered for another message"]);
}

#[test]
fn behind_a_pipeline_a_handler_that_has_answered_twice_gets_one_message_a_process() {
    let answers_twice = r#"
line = json.dumps({'outputs': [n]}) + '\n'
if n == 0:
    os.write(1, 2 * line.encode())
    continue
os.write(1, line.encode())
wait_for(f'seen-{n}')
os.write(1, line.encode())"#;
    let project = numbered(4, answers_twice);
    let running = project.start("work q --persistent --exec 'cat | python3 handler.py' --limit 4");
    for n in 1..4 {
        wait_for_outputs(&running, n);
        project.write(&format!("seen-{n}"), "");
    }
    let ran = running.wait().exits(1).says("has answered twice");
    assert_eq!(ran.lines(), [1, 2, 3]);
    assert_dead_letters_say(&project, &["more than one answer"]);
}

#[test]
fn a_handler_that_has_answered_twice_keeps_running_if_it_names_its_messages() {
    let project = numbered(
        5,
        r#"
line = json.dumps({'outputs': [n], 'message_id': message['message_id']}) + '\n'
os.write(1, (2 if n == 0 else 1) * line.encode())"#,
    );
    assert_eq!(work(&project, "--limit 5").exits(1).lines(), [1, 2, 3, 4]);
    assert_eq!(noted(&project, "starts").len(), 2);
}

/// Runs the manual's handler in this language on single files.
fn run_manuals_handler(language: &str, interpreter: &str) {
    let manual = std::fs::read_to_string(repository("docs/handlers.md")).unwrap();
    let (_, rest) = manual.split_once(&format!("```{language}\n")).unwrap();
    let project = Project::empty();
    project.write("restock", rest.split_once("```").unwrap().0);
    let run = |volume: f64| {
        let value = json!({"volume": volume, "sourceBarcode": "TRAC-2-1"});
        let message = json!({"attempt": 1, "message_id": "m", "value": value});
        project.write("in.json", message.to_string());
        project.run(&format!(
            "work --input in.json --output out.json --persistent --exec '{interpreter} restock'"
        ))
    };
    for (volume, outputs) in [(1.5, json!([{"barcode": "TRAC-2-1"}])), (9.0, json!([]))] {
        run(volume).exits(0);
        let written: Value = serde_json::from_str(&project.read("out.json")).unwrap();
        assert_eq!(written, outputs);
    }
    run(-1.0).exits(1).says("the volume is negative");
}

#[test]
fn the_manuals_python_handler_works() {
    run_manuals_handler("python", "python3");
}

#[test]
#[ignore = "needs Ruby"]
fn the_manuals_ruby_handler_works() {
    run_manuals_handler("ruby", "ruby");
}
