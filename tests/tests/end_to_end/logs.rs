//! What a person watches shows each step once, also after a resume.

use std::collections::BTreeMap;
use std::fs;

use espalier_tests::{Project, Run};
use protobuf::Message;
use tensorboard_proto::event::{Event, SessionLog_SessionStatus};

use crate::resuming::{lose_checkpoints_after, saving_every_step};

/// The steps of each tag, by TensorBoard's rule that a session's start drops all from its step on.
fn steps_in_tensorboard(run: &Run) -> BTreeMap<String, Vec<i64>> {
    let files = fs::read_dir(run.dir.join("tensorboard")).unwrap();
    let mut files: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    files.sort();
    let bytes: Vec<u8> = files.iter().flat_map(|path| fs::read(path).unwrap()).collect();
    let (mut rest, mut tags) = (&bytes[..], BTreeMap::<_, Vec<_>>::new());
    // A record is its length, a checksum, the event and another checksum.
    while let Some((length, after)) = rest.split_first_chunk() {
        let (event, after) = after[4..].split_at(u64::from_le_bytes(*length) as usize);
        let event = Event::parse_from_bytes(event).unwrap();
        if event.get_session_log().status == SessionLog_SessionStatus::START {
            tags.values_mut().for_each(|steps| steps.retain(|&step| step < event.step));
        }
        for value in &event.get_summary().value {
            tags.entry(value.tag.clone()).or_default().push(event.step);
        }
        rest = &after[4..];
    }
    tags
}

#[test]
fn curves_do_not_double_back_after_a_resume() {
    let project = Project::new();
    let launch = saving_every_step(&project).set("log.every_steps=4");
    let run = launch.finish();
    lose_checkpoints_after(&run, 6);
    let ended = launch.exits(0);
    ended.says_once("step 8/12  epoch 2  loss").says_once("step 10  epoch 2  dev exact match");
    assert!(!ended.stderr.contains(['\r', '\x1b']), "a log file gets plain lines");

    assert_eq!(run.curve("step"), [4.0, 8.0, 12.0]);
    assert_eq!(run.verdicts().iter().map(|(step, _)| *step).collect::<Vec<_>>(), [5, 10, 12]);
    let tags = steps_in_tensorboard(&run);
    let terms = run.training_lines()[0]["losses"].as_object().unwrap().clone();
    let terms = terms.keys().map(|term| format!("train/loss_{term}"));
    let train = ["loss", "learning_rate", "grad_norm"].map(|name| format!("train/{name}"));
    let speed = ["sentences_per_second", "spans_per_second", "all_reduce_ms"];
    for tag in terms.chain(train).chain(speed.map(|name| format!("speed/{name}"))) {
        assert_eq!(tags[&tag], [4, 8, 12], "{tag}");
    }
    for tag in ["dev/exact_match", "dev/bracket_f1", "dev/samples"] {
        assert_eq!(tags[tag], [5, 10, 12], "{tag}");
    }
    assert_eq!(tags["_hparams_/session_start_info"], [0]);
}
