//! The models on which world-size agreement and exact resume are tested.

use crate::Project;

type SetUp = fn() -> Project;

const MODELS: &[(&str, SetUp)] = &[
    ("span", Project::new),
    ("span on a transformer", || on_transformer(Project::new())),
    ("ensemble", || Project::new().set("model.ensemble=2")),
    ("frame", || Project::new().on_frames("frame")),
    ("flat", || Project::new().on_frames("flat")),
];

/// A tiny random RoBERTa.
fn on_transformer(project: Project) -> Project {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../model/fixtures/roberta");
    project.set(format!("model.encoder.pretrained={folder:?}"))
}

/// One project for each kind of model and encoder.
pub fn every_model() -> impl Iterator<Item = Project> {
    MODELS.iter().map(|(name, set_up)| {
        println!("model: {name}");
        set_up()
    })
}
