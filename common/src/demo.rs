//! A generated corpus of food orders, after the simulated one of Gangadharaiah and Narayanaswamy (2020).
//!
//! It has 2 intents and 7 slots. Each item is a small order of its own, which holds that item's properties:
//!
//! ```text
//! [IN:GET_TOTAL how much is [SL:ITEM [IN:ORDER [SL:QUANTITY a ] [SL:SIZE large ] [SL:NAME latte ] ] ] ? ]
//! ```

use std::collections::HashSet;

use fastrand::Rng;

use crate::corpus::Example;
use crate::tree::{Child, Node, Span, Tree};

const SEED: u64 = 2020;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Span trees: every property stands next to its item.
    Spans,
    /// Frames, where a property may be said once for all items: "a latte and a mocha , both large".
    Frames,
}

/// No utterance occurs twice, within a split or across them.
pub struct Demo {
    pub train: Vec<Example>,
    pub dev: Vec<Example>,
    pub test: Vec<Example>,
}

impl Demo {
    /// The corpus at the paper's size. It is the same on every call.
    pub fn new(style: Style) -> Self {
        Self::with_sizes(style, [4767, 681, 1362])
    }

    /// A corpus with so many rows of train, dev and test.
    pub fn with_sizes(style: Style, sizes: [usize; 3]) -> Self {
        let mut rng = Rng::with_seed(SEED);
        let mut seen = HashSet::new();
        let trees =
            std::iter::repeat_with(|| Order { rng: &mut rng, words: Vec::new() }.generate(style));
        let mut unseen = trees.filter(|tree| seen.insert(tree.words.clone()));
        let [train, dev, test] = sizes.map(|size| {
            (1..=size).zip(&mut unseen).map(|(line, tree)| Example::of_tree(tree, line)).collect()
        });
        Self { train, dev, test }
    }
}

/// Alternatives, separated by `|`.
type Choices = &'static str;

struct Menu {
    names: Choices,
    styles: Choices,
    toppings: Choices,
}

const MENUS: [Menu; 3] = [
    Menu {
        names: "pizza|calzone|flatbread|cheese pizza|veggie pizza",
        styles: "thin crust|deep dish|gluten free|well done|stuffed crust",
        toppings: "cheese|extra cheese|mushrooms|black olives|pepperoni|onions|green peppers|ham|pineapple|basil",
    },
    Menu {
        names: "burger|chicken wrap|burrito|salad|taco|bacon burger",
        styles: "spicy|grilled|vegan|crispy|toasted",
        toppings: "cheese|bacon|pickles|onions|avocado|hot sauce|tomatoes|mayo|sour cream|chicken",
    },
    Menu {
        names: "coffee|latte|mocha|green tea|hot chocolate|milkshake",
        styles: "iced|decaf|extra hot|sugar free|frozen",
        toppings: "milk|oat milk|sugar|whipped cream|cinnamon|caramel|honey|ice|vanilla syrup",
    },
];
const SIZES: Choices = "small|medium|large|regular|extra large|kids size";

/// An intent's label, and what is said before and after its items.
const INTENTS: [(&str, Choices, Choices); 2] = [
    (
        "IN:ORDER",
        "|i want|i would like|i'd like|can i get|could we have|please bring|order|get me|let 's do|we will take|add",
        "|||please|.|to go|for delivery|, thanks|for me",
    ),
    (
        "IN:GET_TOTAL",
        "how much is|how much for|what 's the total for|what do i owe for|price of|tell me the cost of|what would i pay for",
        "||?|?|please|in total|with tax ?",
    ),
];

/// A sentence that is being made up.
struct Order<'a> {
    rng: &'a mut Rng,
    words: Vec<String>,
}

impl Order<'_> {
    fn generate(mut self, style: Style) -> Tree {
        let (intent, opening, closing) = INTENTS[usize::from(self.chance(0.3))];
        let count = [1, 1, 2, 2, 2, 3, 3, 4][self.pick(8)];
        let shares = style == Style::Frames && count > 1 && self.chance(0.5);
        let shared =
            shares.then(|| ["SL:SIZE", "SL:STYLE", "SL:TOPPING", "SL:WITHOUT"][self.pick(4)]);
        let shared_menu = &MENUS[self.pick(MENUS.len())];

        let mut root = Node::new(intent, Vec::new());
        root.push_words(self.say(opening));
        for index in 0..count {
            if index > 0 {
                root.push_words(self.say(if index + 1 < count {
                    ",|and"
                } else {
                    "and|and|, and|plus|and also"
                }));
            }
            let menu = if shares { shared_menu } else { &MENUS[self.pick(MENUS.len())] };
            let item = self.item(menu, shared);
            root.children.push(Child::Node(Node::new("SL:ITEM", vec![Child::Node(item)])));
        }
        if let Some(slot) = shared {
            let property = self.shared_property(slot, shared_menu, count);
            give_to_every_item(&mut root, &property);
        }
        root.push_words(self.say(closing));
        let tree = Tree { words: self.words, root };
        if style == Style::Frames { tree.to_frame() } else { tree }
    }

    /// One item, without the property that all items share.
    fn item(&mut self, menu: &Menu, shared: Option<&str>) -> Node {
        let mut item = Node::new("IN:ORDER", Vec::new());
        let plural = self.chance(0.5);
        self.slot(
            &mut item,
            "SL:QUANTITY",
            if plural { "two|three|four|five|2|3|6|a dozen" } else { "a|a|one|1" },
        );
        for (slot, choices, chance) in [("SL:SIZE", SIZES, 0.5), ("SL:STYLE", menu.styles, 0.3)] {
            if shared != Some(slot) && self.chance(chance) {
                self.slot(&mut item, slot, choices);
            }
        }
        self.slot(&mut item, "SL:NAME", menu.names);
        if let Some(name) = self.words.last_mut().filter(|_| plural) {
            name.push('s');
        }
        if shared != Some("SL:TOPPING") && self.chance(0.35) {
            item.push_words(self.say("with|with|with some"));
            self.slot(&mut item, "SL:TOPPING", menu.toppings);
            if self.chance(0.3) {
                item.push_words(self.say("and"));
                self.slot(&mut item, "SL:TOPPING", menu.toppings);
            }
        }
        if shared != Some("SL:WITHOUT") && self.chance(0.15) {
            item.push_words(self.say("without|but no|hold the"));
            self.slot(&mut item, "SL:WITHOUT", menu.toppings);
        }
        item
    }

    fn shared_property(&mut self, slot: &str, menu: &Menu, items: usize) -> Node {
        self.say(if items == 2 {
            ", both|, make both|, each"
        } else {
            ", all|, make them all|, each"
        });
        let (lead, choices) = match slot {
            "SL:SIZE" => ("", SIZES),
            "SL:STYLE" => ("", menu.styles),
            "SL:TOPPING" => ("with", menu.toppings),
            _ => ("without", menu.toppings),
        };
        self.say(lead);
        Node::over(slot, self.say(choices))
    }

    fn slot(&mut self, item: &mut Node, label: &str, choices: Choices) {
        item.children.push(Child::Node(Node::over(label, self.say(choices))));
    }

    /// Appends one of the choices to the sentence.
    fn say(&mut self, choices: Choices) -> Span {
        let choices: Vec<&str> = choices.split('|').collect();
        let (start, choice) = (self.words.len(), choices[self.pick(choices.len())]);
        self.words.extend(choice.split_whitespace().map(String::from));
        Span::new(start, self.words.len())
    }

    fn pick(&mut self, count: usize) -> usize {
        self.rng.usize(..count)
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.rng.f64() < probability
    }
}

fn give_to_every_item(root: &mut Node, property: &Node) {
    for slot in &mut root.children {
        if let Child::Node(Node { children, .. }) = slot
            && let [Child::Node(item)] = children.as_mut_slice()
        {
            item.children.push(Child::Node(property.clone()));
        }
    }
}
