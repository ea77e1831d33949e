//! Files as people really save them give the same examples as a clean one.

use espalier_common::corpus::{Corpus, ReadOptions};
use espalier_common::tree::Tree;

use crate::formats::{ATIS_FRAMES, MTOP, PIZZA, RASA, TOP, TOPV2, TREES};
use crate::{assert_mentions, assert_refused, printed, read, read_with};

const ROWS: [[&str; 2]; 3] = [
    ["play Help, please", "[IN:PLAY play [SL:SONG Help ] , please ]"],
    ["\"Café\" by Zaz; now", "[IN:PLAY \" [SL:SONG Café ] \" by [SL:ARTIST Zaz ] ; now ]"],
    ["stop", "[IN:STOP stop ]"],
];

fn content(corpus: Corpus) -> Vec<(String, Tree)> {
    corpus.examples.into_iter().map(|example| (example.text, example.tree)).collect()
}

/// The rows as a spreadsheet saves them, with `{text}` and `{tree}` filled into the layout.
fn body(layout: &str) -> String {
    let quoted = |cell: &str| format!("\"{}\"", cell.replace('"', "\"\""));
    let row = |[text, tree]: [&str; 2]| {
        layout.replace("{text}", &quoted(text)).replace("{tree}", &quoted(tree)) + "\n"
    };
    ROWS.map(row).concat()
}

#[test]
fn encodings_line_ends_and_blank_lines_change_nothing_in_any_format() {
    let table = format!("text,tree\n{}", body("{text},{tree}"));
    for clean in [TREES, TOP, TOPV2, PIZZA, MTOP, ATIS_FRAMES, RASA, &table] {
        let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let saved: [Vec<u8>; 6] = [
            format!("\u{feff}{clean}").into(),
            clean.replace('\n', "\r\n").into(),
            clean.replace('\n', "\r").into(),
            format!("\n{}\n \n", clean.replace('\n', "\n\n")).into(),
            clean.trim_end().into(),
            utf16,
        ];
        for bytes in saved {
            assert_eq!(content(read(bytes)), content(read(clean)), "{clean}");
        }
    }
}

#[test]
fn separators_titles_headers_and_other_columns_change_nothing() {
    let expected = ROWS.map(|[text, tree]| (text.to_owned(), tree.parse().unwrap()));
    for (top, layout) in [
        ("", "{text},{tree}"),
        ("text,tree\n", "{text},{tree}"),
        ("Utterance;TREE\n", "{text};{tree}"),
        ("sep=;\ntext;tree\n", "{text};{tree}"),
        (" Text | Semantic Parse \n", "{text}|{tree}"),
        ("tree\ttext\n", "{tree}\t{text}"),
        ("Our requests (March),\n,\ntext,tree\n", "{text},{tree}\n,"),
        ("Export of 3 May\n\nSatz;Baum\n", "{text};{tree}"),
        ("id,notes,text,tree,,\n", "7,(unsure),{text},{tree},,"),
        ("", "{text},{tree},\"a note\nof two lines\""),
    ] {
        let file = format!("{top}{}", body(layout));
        assert_eq!(content(read(&file)), expected, "{file}");
    }
}

#[test]
fn spaces_after_separators_change_nothing() {
    assert_eq!(content(read("id, text, tree\n1, hi, [IN:A hi ]")), content(read("[IN:A hi ]")));
}

#[test]
fn files_that_were_joined_may_repeat_their_header() {
    assert_eq!(read(TOPV2.repeat(2)).examples.len(), 6);
}

#[test]
fn a_stray_quotation_mark_swallows_no_row() {
    let file = "\"a\t[IN:A x ]\nb\t[IN:B y ]\nc\"\t[IN:C z ]\n";
    assert_eq!(printed(&read(file)), ["[IN:A x ]", "[IN:B y ]", "[IN:C z ]"]);
}

#[test]
fn quoting_is_found_out_however_late_the_first_quotation_mark_comes() {
    let top = "a\t[IN:A a ]\n".repeat(3000);
    for last in ["\"b\"\t[IN:A \" b \" ]", "\"\"\"b\"\"\"\t\"[IN:A \"\" b \"\" ]\""] {
        assert_eq!(read(format!("{top}{last}")).examples[3000].text, "\"b\"");
    }
}

#[test]
fn a_row_knows_its_line_after_blank_lines_and_cells_of_several() {
    let file = "text,tree\n\n\"a\nb\",[IN:A a b ]\n\n\nc,[IN:C c ]\n";
    assert_eq!(Vec::from_iter(read(file).examples.iter().map(|example| example.line)), [3, 7]);
}

#[test]
fn two_tree_columns_that_both_spell_the_utterance_need_the_setting() {
    let file = "text,first,Second\nhi,[IN:A hi ],[IN:B hi ]\n";
    assert_refused(file, &["\"first\" and \"Second\"", "data.tree_column", "--tree-column"]);
    let choose = |column: &str| {
        read_with(file, &ReadOptions { tree_column: Some(column.into()), skip_bad_rows: 0 })
    };
    assert_eq!(printed(&choose("second").unwrap()), ["[IN:B hi ]"]);
    assert_eq!(printed(&choose("2").unwrap()), ["[IN:A hi ]"]);
    assert_mentions(choose("third").unwrap_err(), &["no column \"third\", only \"text\""]);
}

#[test]
fn a_file_in_another_encoding_is_refused_with_the_line() {
    assert_refused(b"[IN:A tea ]\n[IN:A caf\xe9 ]\n", &["corpus:2:", "save the file as UTF-8"]);
}
