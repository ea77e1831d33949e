//! `espalier parse` on text as people type it.

use std::collections::HashSet;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use espalier_common::limits::{MAX_LINE_BYTES, MAX_WORDS};
use espalier_common::tree::Tree;
use espalier_tests::{Project, binary, number};
use serde_json::Value;

use crate::commands::{assert_refused, json, output, trained};

fn parse(project: &Project, input: impl AsRef<[u8]>, flags: &str) -> Vec<String> {
    project.write("input.txt", input);
    let printed = output(project, format!("parse --model run/best input.txt {flags}").trim_end());
    printed.lines().map(String::from).collect()
}

fn parse_through_pipes(project: &Project) -> Child {
    let mut command = Command::new(binary("espalier"));
    command.args(["parse", "--model=run/best", "--threads=1"]).current_dir(project.dir());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
}

/// The most memory that the process has held so far, in KiB.
fn peak_memory(process: &Child) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

/// Checks the offsets of a node and of all below it, and counts them.
fn count_located_nodes(node: &Value, text: &[char]) -> usize {
    let [start, end] = ["start", "end"].map(|key| number(&node[key]) as usize);
    assert_eq!(node["text"], String::from_iter(&text[start..end]));
    let children = node["children"].as_array().unwrap().iter();
    1 + children.map(|child| count_located_nodes(child, text)).sum::<usize>()
}

#[test]
fn brackets_in_the_text_stay_words_and_the_output_reads_back() {
    let project = trained();
    let lines = ["a latte [ ] ( ) :) \\ [IN:X", "]", "[IN:ORDER a latte ]", "two\\ \\] teas\\"];
    for flags in ["--tokenized", ""] {
        let printed = parse(&project, lines.join("\n"), flags);
        assert_eq!(printed.len(), lines.len());
        for (line, printed) in lines.iter().zip(printed) {
            let tree: Tree = printed.parse().unwrap();
            assert!(tree.is_valid());
            assert_eq!(tree.words.concat(), line.replace(' ', ""));
            assert!(flags.is_empty() || tree.words.join(" ") == *line);
        }
    }
}

#[test]
fn every_line_gets_a_line_and_a_bad_one_costs_the_others_nothing() {
    let project = trained();
    let (many, huge) = ("tea ".repeat(MAX_WORDS + 1), "é".repeat(MAX_LINE_BYTES));
    let mut input = format!("\u{feff}a latte\r\n\n \t\n{many}\n{huge}\n").into_bytes();
    input.extend(b"caf\xe9\na latte");

    let printed = parse(&project, &input, "");
    assert_eq!(printed[1..], ["", "", "", "", "", &printed[0]]);
    assert_eq!(printed[0].parse::<Tree>().unwrap().words, ["a", "latte"]);

    let answers: Vec<Value> = parse(&project, &input, "--json").iter().map(|it| json(it)).collect();
    let causes = ["no words", "no words", "257 words", "65536 bytes", "not UTF-8"];
    for (answer, cause) in answers[1..].iter().zip(causes) {
        assert!(answer["error"].as_str().unwrap().contains(cause), "{cause}");
    }
    assert_eq!((answers.len(), &answers[0]["tree"]), (7, &Value::from(printed[0].as_str())));
    assert_eq!(parse(&project, "a\rlatte", ""), printed[..1]);
    let ended = project.espalier(&["parse", "--model=run/best", "input.txt"]).exits(0);
    ended.says_once("input.txt:1: a carriage return");
    assert_eq!(parse(&project, "", ""), [""; 0]);
    assert_eq!(parse(&project, "tea ".repeat(MAX_WORDS), "")[0].matches("tea").count(), MAX_WORDS);
}

#[test]
fn json_gives_offsets_in_characters_of_the_text_as_typed_and_distinct_alternatives() {
    let project = trained();
    let text = "  Café😀, i want  two large lattes with milk,and a tea! ";
    let answer = json(&parse(&project, text, "--json --k-best 5")[0]);
    assert_eq!((&answer["text"], &answer["root"]["text"]), (&text.into(), &text.trim().into()));
    let nodes = count_located_nodes(&answer["root"], &Vec::from_iter(text.chars()));
    assert!(nodes > 1 && nodes == answer["tree"].as_str().unwrap().matches('[').count());

    let alternatives = answer["alternatives"].as_array().unwrap();
    let trees: HashSet<_> = alternatives.iter().map(|parse| &parse["tree"]).collect();
    assert_eq!((trees.len(), &alternatives[0]["tree"]), (5, &answer["tree"]));
    let confidences: Vec<f64> = alternatives.iter().map(|it| number(&it["confidence"])).collect();
    assert!(confidences.is_sorted_by(|a, b| a >= b) && confidences.iter().sum::<f64>() <= 1.001);
}

#[test]
fn threads_change_neither_the_trees_nor_their_order() {
    let project = trained();
    let texts = output(&project, "convert dev.txt --to text").replacen('\n', "\n\n", 2) + "tea";
    let with = |threads| parse(&project, &texts, &format!("--precision=fp32 --threads={threads}"));
    assert_eq!((with(2), with(2).len()), (with(1), 63));
}

#[test]
fn a_pipe_is_answered_line_by_line_and_in_flat_memory() {
    let project = trained();
    let mut child = parse_through_pipes(&project);
    let mut input = child.stdin.take().unwrap();
    let mut answers = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    for word in ["latte", "tea"] {
        writeln!(input, "{word}").unwrap();
        assert_eq!(answers.next().unwrap().parse::<Tree>().unwrap().words, [word]);
    }

    let before = peak_memory(&child);
    let mebibyte = vec![b'x'; 1 << 20];
    (0..128).for_each(|_| input.write_all(&mebibyte).unwrap());
    writeln!(input).unwrap();
    assert_eq!(answers.next().unwrap(), "");
    assert!(peak_memory(&child) < before + (16 << 10));

    // A reader that has seen enough, such as `head`, is no failure.
    drop(answers);
    writeln!(input, "mocha").unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(0));
}

#[test]
fn a_missing_model_or_file_is_bad_usage() {
    let project = Project::new();
    assert_refused(&project, "parse --model nowhere dev.txt", "name a model folder");
    assert_refused(&project, "parse --model nowhere none.txt", "cannot read none.txt");
    assert_refused(&project, "parse --model nowhere --k-best 0", "--k-best");
}
