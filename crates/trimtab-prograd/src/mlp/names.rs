//! From the names in a state dict to the order of its layers, and where the activations stand.

use std::collections::BTreeSet;

use trimtab_core::checkpoint::Checkpoint;

/// A linear layer's place in a network.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Slot {
    /// What stands before `.weight`.
    pub(crate) name: String,
    /// The number by which a user names the layer.
    pub(crate) number: usize,
    /// Whether the activation follows it.
    pub(crate) is_activated: bool,
}

impl Slot {
    /// `[outputs, inputs]`, which [`slots`] has checked.
    pub(super) fn shape(&self, source: &Checkpoint) -> [usize; 2] {
        shape(source, &self.name).expect("the shape was checked")
    }
}

/// Layers that count from 0, and are named 0, 2, 4 and so on.
pub(super) fn between_activations(count: usize) -> Vec<Slot> {
    let slot = |index: usize| Slot { name: (2 * index).to_string(), number: index, is_activated: index + 1 < count };
    (0..count).map(slot).collect()
}

/// The layers of a state dict, from the first. A fault is given as its cause.
pub(super) fn slots(source: &Checkpoint) -> Result<Vec<Slot>, String> {
    let layer_of = |tensor: &'_ str| {
        let layer = tensor.strip_suffix(".weight").or(tensor.strip_suffix(".bias")).map(String::from);
        layer.ok_or_else(|| {
            format!(
                "tensor `{tensor}` is no part of an nn.Sequential or other stack of linear layers, which have only a \
                 `.weight` and a `.bias`; batch normalisation and other layers with state are not supported"
            )
        })
    };
    let names = source.names().map(layer_of).collect::<Result<BTreeSet<_>, _>>()?;
    let layers = names.iter().map(|name| Ok(Named { name, shape: shape(source, name)? }));
    let mut layers = layers.collect::<Result<Vec<_>, String>>()?;

    let containers: BTreeSet<_> = layers.iter().map(|layer| Some(layer.position()?.0)).collect();
    let is_sequential = containers.len() <= 1 && !containers.contains(&None);
    if is_sequential {
        layers.sort_by_key(|layer| layer.position());
    } else {
        layers = chained(&layers)?;
    }
    let slot = |(index, layer): (usize, &Named)| Slot {
        name: layer.name.into(),
        number: layer.position().filter(|_| is_sequential).map_or(index, |(_, number)| number),
        is_activated: layers.get(index + 1).is_some_and(|next| !are_back_to_back(layer, next, &layers)),
    };
    Ok(layers.iter().enumerate().map(slot).collect())
}

fn shape(source: &Checkpoint, layer: &str) -> Result<[usize; 2], String> {
    let shape =
        source.shape(&format!("{layer}.weight")).ok_or_else(|| format!("tensor `{layer}.weight` is missing"))?;
    shape.try_into().map_err(|_| format!("tensor `{layer}.weight` has shape {shape:?}, so it is no linear layer"))
}

#[derive(Debug, Clone, Copy)]
struct Named<'a> {
    name: &'a str,
    /// `[outputs, inputs]`.
    shape: [usize; 2],
}

impl<'a> Named<'a> {
    /// For a name such as `net.2`, the container and the index in it.
    fn position(&self) -> Option<(&'a str, usize)> {
        let (container, digits) = self.name.split_at(self.name.rfind('.').map_or(0, |dot| dot + 1));
        digits.parse().ok().filter(|number: &usize| number.to_string() == digits).map(|number| (container, number))
    }

    /// Whether the two names differ only in their numbers, and this one's are lower, as `fc2`'s are than `fc10`'s.
    fn is_numbered_before(&self, other: &Self) -> bool {
        let stem = |name: &'a str| name.chars().filter(|c| !c.is_ascii_digit());
        let numbers = |name: &'a str| name.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse::<u64>);
        stem(self.name).eq(stem(other.name)) && numbers(self.name).lt(numbers(other.name))
    }
}

/// Whether no activation stands between two layers. In a container whose indices have gaps, the activations are the
/// gaps. One without any, such as an `nn.ModuleList`, has its activations in code, after each layer.
fn are_back_to_back(layer: &Named, next: &Named, all: &[Named]) -> bool {
    let Some((container, number)) = layer.position() else { return false };
    if next.position() != Some((container, number.saturating_add(1))) {
        return false;
    }
    let numbers = all.iter().flat_map(Named::position).filter(|(other, _)| *other == container).map(|(_, n)| n);
    let numbers: BTreeSet<_> = numbers.collect();
    numbers.first().zip(numbers.last()).is_some_and(|(first, last)| last - first >= numbers.len())
}

/// The one order in which each layer takes as many inputs as the one before has outputs.
fn chained<'a>(layers: &[Named<'a>]) -> Result<Vec<Named<'a>>, String> {
    let mut search = Search::run(layers, false);
    if !search.is_settled() {
        search = Search::run(layers, true);
    }
    if search.is_settled() {
        return Ok(search.orders[0].iter().map(|&index| layers[index]).collect());
    }
    const SHOWN: usize = 12;
    let shapes: Vec<_> = layers.iter().take(SHOWN).map(|layer| format!("`{}` {:?}", layer.name, layer.shape)).collect();
    Err(format!(
        "no one order of the layers fits their shapes and the numbers in their names: {}{}; save them as an \
         nn.Sequential, whose names are 0.weight, 0.bias, 2.weight and so on",
        shapes.join(", "),
        if layers.len() > SHOWN { ", ..." } else { "" }
    ))
}

/// A depth-first search for up to two orders.
struct Search<'a> {
    layers: &'a [Named<'a>],
    follows_numbers: bool,
    orders: Vec<Vec<usize>>,
    steps_left: usize,
}

impl<'a> Search<'a> {
    /// Many layers of one shape have factorially many orders, so the search gives up after this many steps.
    const MAX_STEPS: usize = 2000;
    /// Each step takes time with the square of the layers.
    const MAX_LAYERS: usize = 128;

    fn run(layers: &'a [Named<'a>], follows_numbers: bool) -> Self {
        let steps_left = if layers.len() <= Self::MAX_LAYERS { Self::MAX_STEPS } else { 0 };
        let mut search = Self { layers, follows_numbers, orders: Vec::new(), steps_left };
        search.extend(&mut Vec::new());
        search
    }

    fn is_settled(&self) -> bool {
        self.orders.len() == 1 && self.steps_left > 0
    }

    fn extend(&mut self, order: &mut Vec<usize>) {
        if order.len() == self.layers.len() {
            self.orders.push(order.clone());
        }
        let unused: Vec<_> = (0..self.layers.len()).filter(|index| !order.contains(index)).collect();
        for &next in &unused {
            if self.orders.len() > 1 || self.steps_left == 0 {
                return;
            }
            let layer = &self.layers[next];
            let chains = order.last().is_none_or(|&last| self.layers[last].shape[0] == layer.shape[1]);
            let skips_a_number = || unused.iter().any(|&other| self.layers[other].is_numbered_before(layer));
            if chains && !(self.follows_numbers && skips_a_number()) {
                self.steps_left -= 1;
                order.push(next);
                self.extend(order);
                order.pop();
            }
        }
    }
}
