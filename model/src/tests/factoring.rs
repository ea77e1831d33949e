//! The span network against one that builds each span's vector, as the paper does.

use espalier_common::chart::{self, Grammar};
use tch::IndexOp;

use super::*;

struct Reference<'a> {
    model: &'a Model,
    /// A copy of the flat parameters, which gets the head's gradient.
    values: Tensor,
    grammar: Grammar,
}

impl Reference<'_> {
    fn weight(&self, name: &str) -> Tensor {
        let entries = self.model.parameters().entries();
        let entry = entries.iter().find(|entry| entry.name == format!("head.{name}"));
        entry.unwrap().view_of(&self.values)
    }

    fn linear(&self, name: &str, inputs: &Tensor) -> Tensor {
        self.weight(&format!("{name}.weight")).matmul(inputs) + self.weight(&format!("{name}.bias"))
    }

    /// Word `i` is at position `i + 1`.
    fn span_vector(&self, states: &Tensor, embeddings: &Tensor, span: Span) -> Tensor {
        let (first, last, words) = (span.start as i64 + 1, span.end as i64, states.size()[0] - 2);
        let [ahead, behind] = <[_; 2]>::try_from(states.chunk(2, 1)).unwrap();
        let inside = states.i(first..=last);
        let attention = self.weight("features.attention.weight").matmul(&inside.tr());
        let length = last + 1 - first;
        let features = [
            states.get(first),
            states.get(last),
            inside.mean_dim(0, false, Kind::Float),
            ahead.get(last) - ahead.get(first - 1),
            behind.get(first) - behind.get(last + 1),
            attention.softmax(1, Kind::Float).matmul(&embeddings.i(first..=last)).get(0),
            self.weight("features.lengths").get(if length == words { 0 } else { length.min(8) }),
        ];
        Tensor::cat(&features, 0)
    }

    fn loss(&self, tree: &Tree, empty_weight: f64) -> Tensor {
        let mut columns = self.weight("nodes.states.weight").chunk(3, 0);
        let others = ["ahead", "behind", "embeddings", "lengths"];
        columns.extend(others.map(|name| self.weight(&format!("nodes.{name}.weight"))));
        let (first_layer, bias) = (Tensor::cat(&columns, 1), self.weight("nodes.lengths.bias"));
        let (states, embeddings) = encode(self.model, &[&tree.words]);
        let (brackets, mut loss) = (self.grammar.brackets(tree), Tensor::from(0.0_f32));
        for span in chart::spans(tree.words.len()) {
            let vector = self.span_vector(&states, embeddings.as_ref().unwrap(), span);
            let scores = self.linear("nodes.output", &(first_layer.matmul(&vector) + &bias).relu());
            let chains = scores.constant_pad_nd([1, 0]).log_softmax(0, Kind::Float);
            let Some(gold) = brackets.iter().find(|bracket| bracket.span == span) else {
                loss -= chains.get(0) * empty_weight;
                continue;
            };
            loss -= chains.get(1 + gold.chain.index() as i64);
            if let Some(parent) = gold.parent {
                let child = self.grammar.top(gold.chain).index() as i64;
                let child = self.weight("edges.children.weight").get(child);
                let pair = Tensor::cat(&[self.linear("edges.span", &vector).relu(), child], 0);
                let scores =
                    self.linear("edges.output", &self.linear("edges.hidden", &pair).relu());
                loss -= scores.log_softmax(0, Kind::Float).get(parent.index() as i64);
            }
        }
        loss
    }
}

#[test]
fn factored_losses_and_gradients_equal_those_of_concatenated_features() {
    let (examples, config) = (corpus(5), ModelConfig { dropout: 0.0, ..bilstm() });
    for seed in 0..3 {
        let model = Model::for_training(&config, &examples, None, seed, FP32).unwrap();
        train(&model, &examples, 4);
        let mut grammar = Grammar::default();
        grammar.extend(examples.iter().map(|example| &example.tree));
        let values = model.parameters().values().copy().set_requires_grad(true);
        let reference = Reference { model: &model, values, grammar };

        let empty_weight = config.span.empty_weight.into();
        let losses = examples.iter().map(|example| reference.loss(&example.tree, empty_weight));
        let (expected, found) = (losses.sum::<Tensor>(), loss(&model, &examples));
        assert_close("the loss", &found, &expected, 1e-5);
        let expected = gradient(&model, &expected) + reference.values.grad();
        assert_gradients_close(&model, &gradient(&model, &found), &expected, 1e-4);
    }
}
