//! TensorBoard's event files: scalars, sample trees as text, and the settings as HParams.
//!
//! Each command writes a new file that sorts last, opens it with a `START` at step 0, and replays
//! the history into it. All of TensorBoard's readers then drop what the older files said.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use espalier_common::config::Config;
use protobuf::Message;
use protobuf::well_known_types::Value as Setting;
use serde_json::Value as Json;
use tensorboard_proto::event::{Event, SessionLog_SessionStatus};
use tensorboard_proto::plugin_hparams::HParamsPluginData;
use tensorboard_proto::summary::Summary_Value as Value;
use tensorboard_proto::types::DataType;
use tensorboard_rs::record_writer::RecordWriter;

use super::{Record, SampleParse, Training};
use crate::error::{Error, Result};

const PREFIX: &str = "events.out.tfevents.";
/// Settings that change no result, and would crowd the others out of the HParams table.
const INCIDENTAL: [&str; 5] = ["run.dir", "run.max_minutes", "log.", "checkpoint.", "cluster."];

pub struct TensorBoard {
    path: PathBuf,
    writer: RecordWriter<BufWriter<File>>,
    /// When the run would have begun, had it never stopped.
    origin: f64,
}

impl TensorBoard {
    pub fn open(dir: &Path, config: &Config, history: &[Record]) -> Result<Self> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let path = next_file(dir, now.as_secs()).map_err(Error::writing(dir))?;
        let file = File::create(&path).map_err(Error::writing(&path))?;
        let origin = now.as_secs_f64() - history.last().map_or(0.0, Record::seconds);
        let mut board = Self { path, writer: RecordWriter::new(BufWriter::new(file)), origin };

        let [mut version, mut start, mut settings] = [(); 3].map(|()| board.event(0, 0.0));
        version.set_file_version("brain.Event:2".into());
        start.mut_session_log().set_status(SessionLog_SessionStatus::START);
        settings.mut_summary().value.push(hparams(config));
        let replay = history.iter().map(|record| board.event_of(record));
        let events: Vec<_> = [version, start, settings].into_iter().chain(replay).collect();
        board.write(&events)?;
        Ok(board)
    }

    pub fn add(&mut self, record: &Record) -> Result<()> {
        self.write(&[self.event_of(record)])
    }

    fn event(&self, step: u64, seconds: f64) -> Event {
        Event { wall_time: self.origin + seconds, step: step as i64, ..Event::new() }
    }

    fn event_of(&self, record: &Record) -> Event {
        let (step, values) = match record {
            Record::Training(line) => (line.step, training_scalars(line)),
            Record::Evaluation(line, samples) => {
                let scores =
                    line.dev.shares().map(|(name, share)| scalar(format!("dev/{name}"), share));
                (line.step, scores.into_iter().chain([text("dev/samples", samples)]).collect())
            }
        };
        let mut event = self.event(step, record.seconds());
        event.mut_summary().set_value(values.into());
        event
    }

    fn write(&mut self, events: &[Event]) -> Result<()> {
        let written = events.iter().try_for_each(|event| self.writer.write(&encode(event)));
        written.and_then(|()| self.writer.flush()).map_err(Error::writing(&self.path))
    }
}

/// Sorts after every file in `dir`, even if this host's clock is behind.
fn next_file(dir: &Path, now: u64) -> io::Result<PathBuf> {
    fs::create_dir_all(dir)?;
    let stamps = fs::read_dir(dir)?.flatten().filter_map(|file| {
        file.file_name().to_str()?.strip_prefix(PREFIX)?.split('.').next()?.parse::<u64>().ok()
    });
    let stamp = stamps.map(|stamp| stamp + 1).fold(now, u64::max);
    Ok(dir.join(format!("{PREFIX}{stamp:010}.espalier")))
}

fn encode(message: &impl Message) -> Vec<u8> {
    message.write_to_bytes().expect("no field is required")
}

fn training_scalars(line: &Training) -> Vec<Value> {
    let figures = [
        ("train/loss", line.loss),
        ("train/grad_norm", line.grad_norm),
        ("train/learning_rate", Some(line.learning_rate)),
        ("train/skipped_steps", Some(line.skipped_steps as f64)),
        ("speed/sentences_per_second", Some(line.sentences_per_second)),
        ("speed/spans_per_second", Some(line.spans_per_second)),
        ("speed/all_reduce_ms", Some(line.all_reduce_ms)),
    ];
    let terms = line.losses.iter().map(|(name, loss)| (format!("train/loss_{name}"), *loss));
    let all = figures.into_iter().map(|(tag, figure)| (tag.to_owned(), figure)).chain(terms);
    all.filter_map(|(tag, figure)| Some(scalar(tag, figure?))).collect()
}

fn scalar(tag: String, figure: f64) -> Value {
    let mut value = Value { tag, ..Value::new() };
    value.set_simple_value(figure as f32);
    value
}

fn for_plugin(plugin: &str, tag: &str, content: Vec<u8>) -> Value {
    let mut value = Value { tag: tag.into(), ..Value::new() };
    let data = value.mut_metadata().mut_plugin_data();
    (data.plugin_name, data.content) = (plugin.into(), content);
    value
}

/// TensorBoard renders Markdown. Indenting makes a code block, which no word can break out of.
fn text(tag: &str, samples: &[SampleParse]) -> Value {
    let block = |SampleParse { gold, predicted }: &SampleParse| {
        let verdict = if gold == predicted { "Right" } else { "Wrong" };
        format!("{verdict}\n\n    gold       {gold}\n    predicted  {predicted}\n\n")
    };
    let mut value = for_plugin("text", tag, Vec::new());
    let tensor = value.mut_tensor();
    tensor.dtype = DataType::DT_STRING;
    tensor.string_val.push(samples.iter().map(block).collect::<String>().into_bytes());
    value
}

fn hparams(config: &Config) -> Value {
    let mut data = HParamsPluginData::new();
    let settings = data.mut_session_start_info().mut_hparams();
    let matters = |key: &str| !INCIDENTAL.iter().any(|prefix| key.starts_with(prefix));
    for (key, value) in config.settings().into_iter().filter(|(key, _)| matters(key)) {
        let mut setting = Setting::new();
        match value {
            Json::Null => continue,
            Json::Bool(flag) => setting.set_bool_value(flag),
            Json::Number(number) => setting.set_number_value(number.as_f64().unwrap_or_default()),
            Json::String(text) => setting.set_string_value(text),
            list => setting.set_string_value(list.to_string()),
        }
        settings.insert(key, setting);
    }
    for_plugin("hparams", "_hparams_/session_start_info", encode(&data))
}
