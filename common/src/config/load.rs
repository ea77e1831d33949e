//! Reads a config file, applies `--set`, and says where a wrong setting came from.

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::{Spanned, UserMessageFormatter};

use super::Config;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read the config {}: {cause}; `espalier init DIR` writes one", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{place}: this is not valid YAML: {problem}")]
    Syntax { place: String, problem: String },
    #[error("{place}: {problem}")]
    Setting { place: String, problem: String },
}

impl Config {
    /// Reads `path`, then applies `overrides`, each `KEY=VALUE`. Every path comes back absolute.
    pub fn load(path: &Path, overrides: &[impl AsRef<str>]) -> Result<Self, ConfigError> {
        let unreadable = |cause| ConfigError::Read { path: path.to_owned(), cause };
        let bytes = fs::read(path).map_err(unreadable)?;
        let file = File { path, text: &encoding_rs::UTF_8.decode(&bytes).0 };
        let absolute = unicode(std::path::absolute(path)).map_err(unreadable)?;
        let working_folder = unicode(std::env::current_dir()).map_err(unreadable)?;

        let mut config = file.config().map_err(|error| file.no_break_space().unwrap_or(error))?;
        config.resolve_paths(absolute.parent().unwrap_or(&working_folder));
        for assignment in overrides {
            config = config.with_override(assignment.as_ref())?;
        }
        if config.run.dir.as_os_str().is_empty() {
            config.run.dir = Path::new("runs").join(path.file_stem().unwrap_or_default());
        }
        config.resolve_paths(&working_folder);

        config.validate().map_err(|(key, remedy)| {
            let wrong = Wrong { key: key.into(), problem: remedy.into() };
            let mut assignments = overrides.iter().map(AsRef::as_ref);
            wrong.at(match assignments.rfind(|assignment| sets(assignment, &wrong.key)) {
                Some(assignment) => format!("--set {assignment}"),
                None => file.place(&wrong.key),
            })
        })?;
        Ok(config)
    }

    fn with_override(&self, assignment: &str) -> Result<Self, ConfigError> {
        let place = format!("--set {assignment}");
        let Some((key, value)) = assignment.split_once('=') else {
            let problem = "write KEY=VALUE, as in --set train.epochs=3".into();
            return Err(ConfigError::Setting { place, problem });
        };
        let value = parse_yaml(value).map_err(|error| syntax(place.clone(), &error))?;
        let change = key
            .trim()
            .rsplit('.')
            .fold(value, |value, name| Value::Object(Map::from_iter([(name.to_owned(), value)])));
        let mut settings = self.to_value();
        merge(&mut settings, change);
        typed(settings).map_err(|wrong| wrong.at(place))
    }
}

/// Paths are written to YAML and JSON, which hold only Unicode.
fn unicode(path: io::Result<PathBuf>) -> io::Result<PathBuf> {
    let path = path?;
    match path.to_str() {
        Some(_) => Ok(path),
        None => Err(io::Error::other(format!("{} is not a Unicode name", path.display()))),
    }
}

fn sets(assignment: &str, key: &str) -> bool {
    let assigned = assignment.split('=').next().unwrap_or_default().trim();
    key.strip_prefix(assigned).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn parse_yaml(text: &str) -> Result<Value, serde_saphyr::Error> {
    serde_saphyr::from_str_with_options(text, serde_saphyr::options! { with_snippet: false })
}

fn syntax(place: String, error: &serde_saphyr::Error) -> ConfigError {
    ConfigError::Syntax { place, problem: error.render_with_formatter(&UserMessageFormatter) }
}

fn merge(settings: &mut Value, change: Value) {
    match (settings, change) {
        (Value::Object(entries), Value::Object(changes)) => {
            for (name, change) in changes {
                merge(entries.entry(name).or_insert(Value::Null), change);
            }
        }
        (setting, change) => *setting = change,
    }
}

/// Drops the keys that are null, so that they take their defaults. Unknown ones stay, to be refused.
fn prepare(settings: &mut Value, defaults: &Value) {
    if settings.is_array() && defaults.is_object() {
        // Serde would fill a section's fields from a list, by position. It refuses text.
        *settings = Value::String(settings.to_string());
    }
    if let Value::Object(entries) = settings {
        entries.retain(|name, value| {
            prepare(value, &defaults[name]);
            !(value.is_null() && defaults.get(name).is_some())
        });
    }
}

/// No shell does this, either in a file or after `--set KEY=`.
fn expand_home(setting: &mut Value) {
    match setting {
        Value::String(text) if text.starts_with("~/") => {
            if let Some(home) = std::env::home_dir() {
                text.replace_range(..1, &home.to_string_lossy());
            }
        }
        Value::Array(items) => items.iter_mut().for_each(expand_home),
        Value::Object(entries) => entries.values_mut().for_each(expand_home),
        _ => {}
    }
}

fn typed(mut settings: Value) -> Result<Config, Wrong> {
    expand_home(&mut settings);
    prepare(&mut settings, &Config::default().to_value());
    serde_path_to_error::deserialize(settings).map_err(|error| Wrong {
        key: error.path().iter().map(ToString::to_string).collect::<Vec<_>>().join("."),
        problem: in_plain_words(&error.inner().to_string()),
    })
}

/// Rewords serde's messages, which speak of Rust's types.
fn in_plain_words(message: &str) -> String {
    if let Some((name, known)) =
        message.strip_prefix("unknown field ").and_then(|rest| rest.split_once(", expected "))
    {
        return if name.contains('.') {
            "unknown key; in a file, indent each part of a dotted key under the one before".into()
        } else {
            format!("unknown key; here a key can be {known}")
        };
    }
    const WORDS: [(&str, &str); 11] = [
        ("invalid type: ", "found "),
        ("invalid value: ", "found "),
        ("unknown variant ", "found "),
        ("floating point", "number"),
        ("found sequence", "found a list"),
        ("expected u32", "expected a whole number from 0 to 4294967295"),
        ("expected u64", "expected a whole number of 0 or more"),
        ("expected usize", "expected a whole number of 0 or more"),
        ("expected f64", "expected a number"),
        ("expected f32", "expected a number"),
        ("expected path string", "expected a path (in quotes, if it looks like a number)"),
    ];
    WORDS.iter().fold(message.to_owned(), |message, (from, to)| message.replace(from, to))
}

struct Wrong {
    /// Empty for the file as a whole.
    key: String,
    problem: String,
}

impl Wrong {
    fn at(&self, place: String) -> ConfigError {
        let separator = if self.key.is_empty() { "" } else { ": " };
        ConfigError::Setting { place, problem: format!("{}{separator}{}", self.key, self.problem) }
    }
}

struct File<'a> {
    path: &'a Path,
    text: &'a str,
}

impl File<'_> {
    fn config(&self) -> Result<Config, ConfigError> {
        let settings = parse_yaml(self.text).map_err(|error| {
            syntax(self.place_of_line(error.location().map(|location| location.line())), &error)
        })?;
        typed(if settings.is_null() { Value::Object(Map::new()) } else { settings })
            .map_err(|wrong| wrong.at(self.place(&wrong.key)))
    }

    /// Text copied from a web page has them. They cannot be seen, and YAML takes them for letters.
    fn no_break_space(&self) -> Option<ConfigError> {
        let has_one = |line: &str| line.split('#').next().is_some_and(|it| it.contains('\u{a0}'));
        let place = self.place_of_line(Some(1 + self.text.lines().position(has_one)? as u64));
        let problem = "this line has a no-break space (U+00A0); type plain spaces".into();
        Some(ConfigError::Setting { place, problem })
    }

    /// The file, with the line of `key` or of the closest section that is written in it.
    fn place(&self, key: &str) -> String {
        let line = serde_saphyr::with_deserializer_from_str(self.text, |document| {
            LineOf(key).deserialize(document)
        });
        self.place_of_line(line.ok().flatten())
    }

    fn place_of_line(&self, line: Option<u64>) -> String {
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        format!("{}{line}", self.path.display())
    }
}

/// Looks through nested mappings for a dotted key.
struct LineOf<'a>(&'a str);

impl<'de> DeserializeSeed<'de> for LineOf<'_> {
    type Value = Option<u64>;

    fn deserialize<D: Deserializer<'de>>(self, mapping: D) -> Result<Self::Value, D::Error> {
        mapping.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for LineOf<'_> {
    type Value = Option<u64>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a mapping")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some(name) = entries.next_key::<Spanned<String>>()? {
            let line = Some(name.referenced.line());
            let rest = self.0.strip_prefix(name.value.as_str());
            if let Some(inner) = rest.and_then(|rest| rest.strip_prefix('.')) {
                found = entries.next_value_seed(LineOf(inner))?.or(line);
            } else {
                entries.next_value::<IgnoredAny>()?;
                found = if rest == Some("") { line } else { found };
            }
        }
        Ok(found)
    }
}
