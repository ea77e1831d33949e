//! One JSON object a line, or a list of objects. Their keys are treated as a table's columns, which also covers PIZZA.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Deserializer, Map, Value, json};

use super::columns::Columns;
use super::{Example, Problem, Row, RowError, SAMPLE_ROWS, read_lines, utterance};
use crate::limits::MAX_LINE_BYTES;
use crate::tree::{Span, Tree};

type Object = Map<String, Value>;

/// What a printed frame lacks: the words of its sentence, and which of them each value is.
#[derive(Deserialize)]
struct Placement {
    words: Vec<String>,
    values: Vec<(usize, usize)>,
}

impl Example {
    /// A line of JSON that reads back as this example.
    pub fn to_json(&self) -> String {
        let mut object = json!({ "text": self.text, "tree": self.tree.to_string() });
        if !self.tree.is_span_tree() {
            object["words"] = json!(self.tree.words);
            object["values"] =
                self.tree.root.leaves().map(|leaf| json!([leaf.start, leaf.end])).collect();
        }
        object.to_string()
    }
}

pub(super) fn is_row(line: &str) -> bool {
    line.trim_start().starts_with('{')
}

/// The objects of a file that is one list, each with its first line. From a syntax error on, all is one row.
pub(super) fn list_items(text: &str) -> Option<Vec<(usize, &str)>> {
    let mut rest = text.trim_start().strip_prefix('[').filter(|items| is_row(items))?.trim_start();
    let (mut items, mut line, mut counted) = (Vec::new(), 1, 0);
    while !matches!(rest.trim_end(), "" | "]") {
        let start = text.len() - rest.len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        let mut values = Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        let end =
            if matches!(values.next(), Some(Ok(_))) { values.byte_offset() } else { rest.len() };
        items.push((line, &rest[..end]));
        rest = rest[end..].trim_start_matches(|c: char| c == ',' || c.is_whitespace());
    }
    Some(items)
}

pub(super) fn read(
    rows: Vec<(usize, &str)>,
    tree_column: Option<&str>,
) -> Result<Vec<Row>, Problem> {
    let top = rows.iter().filter(|(_, line)| line.len() <= MAX_LINE_BYTES).take(SAMPLE_ROWS);
    let objects: Vec<Object> =
        top.filter_map(|(_, line)| serde_json::from_str(line).ok()).collect();
    let keys: Object = objects
        .iter()
        .flatten()
        .filter(|(_, value)| value.is_string())
        .map(|(key, _)| (key.clone(), Value::Null))
        .collect();
    let names: Vec<String> = keys.into_iter().map(|(key, _)| key).collect();
    let cells = |object| {
        names.iter().map(|name| string(object, name).unwrap_or_default().to_owned()).collect()
    };
    let columns =
        Columns::choose(&names, &objects.iter().map(cells).collect::<Vec<_>>(), tree_column)?;
    Ok(read_lines(rows, |line| {
        let object: Object = serde_json::from_str(line)?;
        let cell = |column: usize| string(&object, names.get(column)?);
        if !(object.contains_key("words") && object.contains_key("values")) {
            return columns.read(cell);
        }
        let frame = place(
            cell(columns.tree).ok_or(RowError::NoTree)?.parse()?,
            Placement::deserialize(&object)?,
        )?;
        Ok((columns.text.and_then(cell).map_or_else(|| frame.words.join(" "), String::from), frame))
    }))
}

fn string<'a>(object: &'a Object, key: &str) -> Option<&'a str> {
    object.get(key)?.as_str()
}

/// Follows `values` if they agree with the frame. If someone has edited it since, its values are looked up.
fn place(mut frame: Tree, Placement { words, values }: Placement) -> Result<Tree, RowError> {
    let words: Vec<String> =
        words.iter().flat_map(|word| word.split_whitespace()).map(String::from).collect();
    let printed = frame.root.leaves().map(|leaf| frame.words.get(leaf.range()));
    if !printed.eq(values.iter().map(|&(start, end)| words.get(start..end))) {
        return utterance::align(frame, words, |_| true);
    }
    utterance::move_leaves(
        &mut frame,
        words,
        values.into_iter().map(|(start, end)| Span::new(start, end)).collect(),
    );
    Ok(frame)
}
