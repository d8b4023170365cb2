//! The one loader. A plan is a model without its values, made from the config and the names of the tensors.
//! It accounts for both: whatever it neither reads nor knows to be without effect is named in a warning.

use std::collections::{BTreeSet, HashMap};

use burn::module::{Module, ParamId};
use trimtab_core::Float;
use trimtab_core::checkpoint::{Checkpoint, files};
use trimtab_core::progress::Progress;
use trimtab_core::weight::Weight;

use crate::arch;
use crate::arch::heads::{HEAD, HeadStyle};
use crate::classifier::ClassifierHead;
use crate::config::{Config, listed};
use crate::convolution::Convolutional;
use crate::footprint::{Footprint, Size, Widths};
use crate::weights::{Origin, Prefix, Weights, fill, load_matrices};
use crate::{Error, Kind, LoadOptions, Outline, Transformer, tokenizer};

/// The ends of the names of buffers that PyTorch has saved with weights, and makes anew.
const BUFFERS: [&str; 8] = [
    ".attention.bias",
    ".attention.masked_bias",
    ".attn.bias",
    ".attn.masked_bias",
    ".rotary_emb.inv_freq",
    "embeddings.position_ids",
    "embeddings.token_type_ids",
    ".num_batches_tracked",
];

#[derive(Module, Debug)]
pub(crate) struct Decoder {
    pub(crate) body: Transformer,
    /// `None` if the token embeddings serve as the head.
    pub(crate) head: Option<Weight>,
    #[module(skip)]
    pub(crate) style: HeadStyle,
}

/// An encoder or a decoder with a sequence head.
#[derive(Module, Debug)]
pub(crate) struct Encoder {
    pub(crate) body: Transformer,
    pub(crate) head: ClassifierHead,
}

/// The layers of a model of any kind.
#[derive(Module, Debug)]
#[allow(clippy::large_enum_variant, reason = "there is one for each model")]
pub(crate) enum Parts {
    Decoder(Decoder),
    Classifier(Encoder),
    ResNet(Convolutional),
}

impl Parts {
    fn body(&mut self) -> Option<&mut Transformer> {
        match self {
            Self::Decoder(Decoder { body, .. }) | Self::Classifier(Encoder { body, .. }) => Some(body),
            Self::ResNet(_) => None,
        }
    }

    /// The matrices that may stay in their file, and those that never do.
    fn matrices(&mut self) -> [Vec<&mut Weight>; 2] {
        match self {
            Self::Decoder(Decoder { body, head, .. }) => [body.matrices().chain(head).collect(), Vec::new()],
            Self::Classifier(Encoder { body, head }) => [
                body.matrices().collect(),
                head.pooler.iter_mut().chain([&mut head.output]).map(|linear| &mut linear.weight).collect(),
            ],
            Self::ResNet(layers) => [Vec::new(), vec![&mut layers.head.weight]],
        }
    }

    /// Without `stored`, the config's `dtype` stands for the type of the weights, and failing that the smallest.
    fn footprint(&mut self, origins: &[Origin], config: &Config, stored: Option<&Checkpoint>) -> Footprint {
        let names: HashMap<_, _> = origins.iter().map(|origin| (origin.id, origin.name.as_str())).collect();
        let stated = ["dtype", "torch_dtype"].into_iter().find_map(|key| config.get(key)?.as_str());
        let stated = match stated {
            Some("float32") => Float::F32,
            Some("float16") => Float::F16,
            _ => Float::Bf16,
        };
        let float =
            |matrix: &Weight| stored.and_then(|stored| stored.stored_float(names[&matrix.id()]).ok()).unwrap_or(stated);
        let floats: Vec<_> = self.matrices().into_iter().flatten().map(|matrix| float(matrix)).collect();
        let common = floats.first().copied().filter(|first| floats.iter().all(|float| float == first));
        let size = |matrix: &mut Weight| {
            let values = matrix.dims().iter().map(|&side| side as u64).product();
            Size { stored_bytes: float(matrix).bytes() as u64 * values, values }
        };
        let others =
            origins.iter().filter(|origin| origin.layout.is_none()).flat_map(|origin| stored?.shape(&origin.name));
        let other_bytes = others.map(|shape| 4 * shape.iter().product::<usize>() as u64).fold(0, u64::saturating_add);
        let matrices = self.matrices().into_iter().flatten().map(size).sum();
        let has_head = matches!(self, Self::Decoder(_));
        let Some(body) = self.body() else { return Footprint { matrices, other_bytes, ..Footprint::default() } };
        let blocks = body.blocks.iter_mut().map(|block| block.matrices().map(size).sum());
        let largest_block = blocks.max().unwrap_or_default();
        let widths = Widths { vocabulary: if has_head { body.vocabulary() } else { 0 }, ..body.widths() };
        Footprint { matrices, largest_block, stored: common, other_bytes, widths }
    }
}

pub(crate) struct Plan {
    pub(crate) outline: Outline,
    pub(crate) parts: Parts,
    /// In the order of their declaration. The first of a text model is that of its token embeddings.
    pub(crate) origins: Vec<Origin>,
    pub(crate) prefix: Prefix,
    /// As in [`Weights`].
    passed_over: &'static [&'static str],
    unknown_keys: Option<String>,
}

/// A model's layers with their values.
pub(crate) struct Loaded {
    pub(crate) checkpoint: Checkpoint,
    pub(crate) outline: Outline,
    pub(crate) parts: Parts,
    pub(crate) origins: HashMap<ParamId, Origin>,
    /// The names of the parameters that are no [`Weight`], in the order in which burn's visitors reach them.
    pub(crate) vectors: Vec<String>,
}

pub(crate) fn is_buffer(name: &str) -> bool {
    BUFFERS.iter().any(|end| name.ends_with(end))
}

pub(crate) fn config(checkpoint: &Checkpoint) -> Config<'_> {
    Config::new(checkpoint.config_folder().join(files::CONFIG), checkpoint.config())
}

impl Plan {
    /// Without `stored`, the plan checks the config alone, and cannot be loaded.
    pub(crate) fn new(name: &str, config: &Config, stored: Option<&Checkpoint>) -> Result<Self, Error> {
        let mut weights = Weights::new(stored);
        // torchvision's weights come without a config.
        let is_bare = stored.is_some_and(|stored| stored.config().is_empty());
        let mut parts =
            if is_bare { arch::resnet::declare(config, &mut weights)? } else { arch::declare(config, &mut weights)? };
        let kind = match &parts {
            Parts::Decoder(_) => Kind::Decoder,
            Parts::Classifier(_) => Kind::Classifier,
            Parts::ResNet(_) => Kind::ResNet,
        };
        let footprint = parts.footprint(&weights.origins, config, stored);
        let Widths { layers, stream: width, all_neurons: neurons, vocabulary, .. } = footprint.widths;
        let model_type = config.text("model_type", Some(""))?.into();
        let is_mixture = parts.body().is_some_and(|body| body.experts_per_token().is_some());
        let has_capped_logits = matches!(&parts, Parts::Decoder(decoder) if decoder.style.cap.is_some());
        let has_soft_caps = has_capped_logits || parts.body().is_some_and(|body| body.has_capped_scores());
        let outline = Outline {
            name: name.into(),
            kind,
            model_type,
            width,
            layers,
            neurons,
            vocabulary,
            is_mixture,
            context: parts.body().map_or(0, |body| body.context()),
            has_soft_caps,
            footprint,
        };
        let Weights { origins, prefix, passed_over, .. } = weights;
        Ok(Self { outline, parts, origins, prefix, passed_over, unknown_keys: config.warning(name) })
    }

    /// The name of a decoder's head, whenever it is not tied.
    pub(crate) fn head_name(&self) -> &'static str {
        if let Parts::Decoder(decoder) = &self.parts { decoder.style.name } else { HEAD }
    }

    /// The tensor that serves as a decoder's head.
    pub(crate) fn head(&self) -> &str {
        if self.is_tied() { &self.origins[0].name } else { self.head_name() }
    }

    /// The name that one of its tensors has in a model that `transformers` has loaded.
    pub(crate) fn name_in_memory(&self, stored: &str) -> String {
        match stored.strip_prefix(self.prefix.stored) {
            _ if stored == self.head_name() => HEAD.into(),
            Some(bare) if !stored.starts_with("score.") => format!("{}{bare}", self.prefix.in_memory),
            _ => stored.into(),
        }
    }

    /// Everything besides tensors that bears on a decoder's results, in a form that can be compared.
    pub(crate) fn settings(&self) -> Option<(String, f32, Option<f32>)> {
        let Parts::Decoder(Decoder { body, style, .. }) = &self.parts else { return None };
        Some((body.settings(), style.divisor, style.cap))
    }

    pub(crate) fn is_tied(&self) -> bool {
        matches!(self.parts, Parts::Decoder(Decoder { head: None, .. }))
    }

    fn unused_tensors<'a>(&self, checkpoint: &'a Checkpoint) -> Vec<&'a str> {
        let used: BTreeSet<_> = self.origins.iter().map(|origin| origin.name.as_str()).collect();
        let is_passed_over = |name: &str| is_buffer(name) || self.passed_over.iter().any(|part| name.contains(part));
        checkpoint.names().filter(|name| !used.contains(name) && !is_passed_over(name)).collect()
    }

    fn warnings(&self, checkpoint: &Checkpoint) -> Vec<String> {
        let (name, unused) = (checkpoint.name(), self.unused_tensors(checkpoint));
        let tensors = (!unused.is_empty()).then(|| {
            format!("`{name}`: tensors that are no part of the model in its config are not used: {}", listed(&unused))
        });
        self.unknown_keys.clone().into_iter().chain(tensors).chain(tokenizer::warning(checkpoint)).collect()
    }
}

/// The checkpoint with its tensors under the names that its plan expects and with its warnings, and that plan.
/// A second call changes nothing.
pub(crate) fn standard(checkpoint: &Checkpoint) -> Result<(Checkpoint, Plan), Error> {
    let plan_of = |checkpoint: &Checkpoint| Plan::new(checkpoint.name(), &config(checkpoint), Some(checkpoint));
    let mut checkpoint = checkpoint.renamed(without_wrappers)?;
    let mut plan = plan_of(&checkpoint)?;
    // safetensors' `save_model` keeps one name of tied weights, and it may be the head's.
    let embeddings = plan.origins[0].name.clone();
    if plan.outline.kind == Kind::Decoder && checkpoint.shape(&embeddings).is_none() {
        let renamed = checkpoint.renamed(|name| (name == plan.head_name()).then(|| embeddings.clone()))?;
        let renamed_plan = plan_of(&renamed)?;
        if renamed_plan.is_tied() {
            (checkpoint, plan) = (renamed, renamed_plan);
        }
    }
    let mut warnings = checkpoint.warnings().to_vec();
    warnings.extend(plan.warnings(&checkpoint).into_iter().filter(|new| !checkpoint.warnings().contains(new)));
    Ok((checkpoint.with_warnings(warnings), plan))
}

/// A tensor's name without what `torch.compile` and the parallel wrappers add to it, if it has any of that.
fn without_wrappers(name: &str) -> Option<String> {
    let uncompiled = name.replace("_orig_mod.", "");
    let bare = uncompiled.trim_start_matches("module.");
    (bare != name).then(|| bare.into())
}

/// Loads a model of one `kind`. `beside` first reads whatever else the model needs, so that its faults come
/// before the wait for the weights.
pub(crate) fn load<T>(
    checkpoint: &Checkpoint,
    kind: Kind,
    options: &LoadOptions,
    progress: &mut dyn Progress,
    beside: impl FnOnce(&Checkpoint, &Config) -> Result<T, Error>,
) -> Result<(Loaded, T), Error> {
    let (checkpoint, plan) = standard(checkpoint)?;
    plan.outline.require(&[kind])?;
    let extra = beside(&checkpoint, &config(&checkpoint))?;
    let unused = plan.unused_tensors(&checkpoint);
    let operands = options.operands(&plan.outline)?;
    let origins: HashMap<_, _> = plan.origins.into_iter().map(|origin| (origin.id, origin)).collect();
    let locate = |matrix: &Weight| {
        let Origin { name, layout, .. } = &origins[&matrix.id()];
        matrix.stored_in(&checkpoint, name, layout.expect("a matrix has a layout"), operands, &options.device)
    };
    // Every shape is checked before the memory, so that a config which does not fit its weights is named as that.
    let mut declared = plan.parts;
    let located =
        declared.matrices().into_iter().flatten().map(|matrix| locate(matrix)).collect::<Result<Vec<_>, _>>()?;
    let is_streamed = plan.outline.is_streamed(options)?;
    let (mut parts, vectors) = fill(declared, &origins, &checkpoint, &options.device)?;
    parts.matrices().into_iter().flatten().zip(located).for_each(|(matrix, located)| *matrix = located);
    parts.body().into_iter().for_each(|body| body.max_memory = options.max_memory);
    let [mut resident, mut always] = parts.matrices();
    resident.retain(|_| !is_streamed);
    resident.append(&mut always);
    load_matrices(resident, progress)?;
    // A ResNet's shape is read from its tensors, so one that is left over belongs to another variant.
    if let (Kind::ResNet, Some(name)) = (kind, unused.first()) {
        let cause = format!("tensor `{name}` is no part of a plain ResNet");
        return Err(trimtab_core::Error::file(checkpoint.path(), cause).into());
    }
    Ok((
        Loaded { checkpoint: checkpoint.with_precision(operands), outline: plan.outline, parts, origins, vectors },
        extra,
    ))
}
