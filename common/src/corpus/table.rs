//! One tree a line, TOP's and TOPv2's TSV, and whatever a spreadsheet saves.

use csv::StringRecord;

use super::columns::{Columns, is_known_name, likeness_to_tree};
use super::{BadRow, Problem, Row, RowError, SAMPLE_ROWS, lines, row};
use crate::limits::MAX_LINE_BYTES;
use crate::tree::Tree;

/// The separator of a file with one column. Text never holds it.
const NO_SEPARATOR: u8 = 0;

/// How many rows decide whether quotation marks enclose cells.
const QUOTING_ROWS: usize = 2000;

#[derive(Clone, Copy)]
struct Dialect {
    separator: u8,
    quoting: bool,
}

pub(super) fn read(text: &str, tree_column: Option<&str>) -> Result<Vec<Row>, Problem> {
    let separator = separator(text);
    read_as(
        Dialect { separator, quoting: has_quoting(text, separator, tree_column) },
        text,
        tree_column,
    )
}

/// In TOPv2, and in files typed by hand, a quotation mark is just a word. More rows are then readable without
/// quoting, of the top of the file and the lines that have such a mark.
fn has_quoting(text: &str, separator: u8, tree_column: Option<&str>) -> bool {
    let telling =
        lines(text).enumerate().filter(|(at, (_, line))| *at < SAMPLE_ROWS || line.contains('"'));
    let sample =
        telling.map(|(_, (_, line))| line).take(QUOTING_ROWS).collect::<Vec<_>>().join("\n");
    let readable = |quoting| {
        read_as(Dialect { separator, quoting }, &sample, tree_column)
            .iter()
            .flatten()
            .flatten()
            .count()
    };
    readable(true) >= readable(false)
}

/// The separator that sets the most trees apart.
fn separator(text: &str) -> u8 {
    let sample: Vec<&str> = lines(text)
        .map(|(_, line)| line)
        .filter(|line| line.len() <= MAX_LINE_BYTES)
        .take(SAMPLE_ROWS)
        .collect();
    if 2 * sample.iter().filter(|line| line.parse::<Tree>().is_ok()).count() > sample.len() {
        return NO_SEPARATOR;
    }
    let trees = |&separator: &u8| -> usize {
        let records =
            sample.iter().flat_map(|line| records(Dialect { separator, quoting: true }, line));
        records
            .map(|(_, cells)| {
                cells.iter().map(likeness_to_tree).max().unwrap_or(0)
                    + usize::from(cells.iter().any(is_known_name))
            })
            .sum()
    };
    // Of equals, the last is taken.
    [b'|', b';', b',', b'\t', NO_SEPARATOR].into_iter().max_by_key(trees).unwrap_or(NO_SEPARATOR)
}

fn read_as(dialect: Dialect, text: &str, tree_column: Option<&str>) -> Result<Vec<Row>, Problem> {
    let within_limit =
        |(_, cells): &(usize, StringRecord)| cells.as_slice().len() + cells.len() <= MAX_LINE_BYTES;
    let top = records(dialect, text).filter(within_limit).take(SAMPLE_ROWS);
    let (numbers, mut sample): (Vec<usize>, Vec<Vec<String>>) =
        top.map(|(line, cells)| (line, cells.iter().map(String::from).collect())).unzip();
    let (header_line, names) = match header(&sample) {
        Some(at) => (numbers[at], sample.drain(..=at).next_back().unwrap_or_default()),
        None => (0, Vec::new()),
    };
    let columns = Columns::choose(&names, &sample, tree_column)?;
    let expected = if names.is_empty() { sample.first().map_or(1, Vec::len) } else { names.len() };
    // Files that were joined repeat their header.
    let body =
        records(dialect, text).filter(|(line, cells)| *line > header_line && *cells != names);
    let mut rows = Vec::new();
    for (line, cells) in body {
        let read = row(line, cells.as_slice().len(), || {
            columns.read(|column| cells.get(column)).map_err(|cause| match cells.len() {
                found if found > expected => {
                    RowError::ExtraCells { found, expected, separator: dialect.separator.into() }
                }
                _ => cause,
            })
        });
        let swallowed = read.is_err().then(|| swallowed_rows(dialect, line, &cells));
        rows.push(read);
        rows.extend(swallowed.into_iter().flatten());
    }
    Ok(rows)
}

/// The later lines of a record that look like rows of their own, as after a quotation mark that was left open.
fn swallowed_rows(
    dialect: Dialect,
    first: usize,
    cells: &StringRecord,
) -> impl Iterator<Item = Row> {
    let has_tree = move |line: &str| {
        let mut cells = line.split(char::from(dialect.separator));
        cells.any(|cell| cell.trim_start().trim_start_matches('"').starts_with('['))
    };
    let later = lines(cells.as_slice()).skip(1).filter(move |(_, line)| has_tree(line));
    later
        .map(move |(at, _)| Err(BadRow { line: first + at - 1, cause: RowError::Swallowed(first) }))
}

/// Which row is the header. What stands above it is a title. A row that may be a broken example is never
/// taken for one, so that it is reported.
fn header(sample: &[Vec<String>]) -> Option<usize> {
    let before_trees =
        || sample.iter().take_while(|row| row.iter().all(|cell| likeness_to_tree(cell) < 2));
    let has_no_brackets =
        |row: &[String]| row.iter().all(|cell| likeness_to_tree(cell) == 0 && !cell.ends_with(']'));
    let has_known_name =
        |row: &Vec<String>| has_no_brackets(row) && row.iter().any(|cell| is_known_name(cell));
    before_trees().position(has_known_name).or_else(|| {
        let filled = |row: &[String]| row.iter().filter(|cell| !cell.trim().is_empty()).count();
        let (at, row) = before_trees().enumerate().find(|(_, row)| filled(row) > 1)?;
        (has_no_brackets(row) && row.iter().all(|cell| may_be_name(cell))).then_some(at)
    })
}

/// `Satz`, `User says` and `gold tree` may name a column, and `a latte` is rather an utterance.
fn may_be_name(cell: &str) -> bool {
    match cell.split_whitespace().collect::<Vec<_>>()[..] {
        [] | [_] => true,
        ref words @ [first, ..] => {
            let is_heading = !first.starts_with(char::is_lowercase);
            words.len() <= 4 && (is_heading || words.iter().any(|word| is_known_name(word)))
        }
    }
}

/// The rows that are not blank, each with the line on which it starts.
fn records(dialect: Dialect, text: &str) -> impl Iterator<Item = (usize, StringRecord)> {
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(dialect.separator).quoting(dialect.quoting);
    // Reading cannot fail: the text is in memory, is UTF-8, and may have rows of any width.
    let records = builder.from_reader(text.as_bytes()).into_records().flatten();
    records.filter(|cells| !cells.as_slice().trim().is_empty()).filter_map(|cells| {
        // A record's position lies before the empty lines that precede it.
        let position = cells.position()?;
        let empty_lines = text.as_bytes()[position.byte() as usize..]
            .iter()
            .take_while(|&&byte| byte == b'\n')
            .count();
        Some((position.line() as usize + empty_lines, cells))
    })
}
