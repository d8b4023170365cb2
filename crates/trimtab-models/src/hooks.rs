//! Reading and replacing activations, and running part of a model.

use burn::tensor::Tensor;

use crate::{Batch, Error, KvCache};

/// A place in the forward pass. Blocks count from 0. Activations are `[tokens, width]` unless stated.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Site {
    /// The token embeddings, before positions are added: `inputs_embeds` in `transformers`.
    Embeddings,
    /// The residual stream before this block. With the number of blocks, the stream after the last one.
    Residual(usize),
    /// What this block's attention adds to the stream.
    AttentionOutput(usize),
    /// The input of this block's MLP output projection, `[tokens, neurons]`. In a mixture it is the neurons of all experts
    /// side by side, times their routing weights, and a hook here makes the block multiply by every expert.
    MlpActivations(usize),
    /// The same for one expert of a block with a mixture, as `(block, expert)`. Hooks see only the tokens that go to it,
    /// and do not run if there are none. A shared expert comes after the routed ones. A pass cannot stop here.
    ExpertActivations(usize, usize),
    /// The output of that projection, before any post-norm and multiplier. A block with a mixture has none.
    MlpProduct(usize),
    /// The same for one expert, before its routing weight, and seen as [`ExpertActivations`](Self::ExpertActivations) are.
    ExpertProduct(usize, usize),
    /// What this block's MLP adds to the stream.
    MlpOutput(usize),
    /// The input of the head: after the final norm, if the model has one.
    Final,
}

type Hook<'h> = Box<dyn FnMut(Tensor<2>, &Batch) -> Tensor<2> + 'h>;

/// Functions to run at sites. They are passed to each call, so a model keeps no state. Those at one site run in
/// the order in which they were added. To move them to another thread, use [`SendHooks`].
#[derive(Default)]
pub struct Hooks<'h>(Vec<(Site, Hook<'h>)>);

impl std::fmt::Debug for Hooks<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.sites()).finish()
    }
}

impl<'h> Hooks<'h> {
    /// No hooks.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a hook that looks at the activations.
    #[must_use]
    pub fn read(self, site: Site, mut hook: impl FnMut(&Tensor<2>, &Batch) + 'h) -> Self {
        self.replace(site, move |x, batch| {
            hook(&x, batch);
            x
        })
    }

    /// Adds a hook whose result, of the same shape, takes the place of the activations.
    #[must_use]
    pub fn replace(mut self, site: Site, hook: impl FnMut(Tensor<2>, &Batch) -> Tensor<2> + 'h) -> Self {
        self.0.push((site, Box::new(hook)));
        self
    }

    pub(crate) fn sites(&self) -> impl Iterator<Item = Site> {
        self.0.iter().map(|(site, _)| *site)
    }
}

type SendHook<'h> = Box<dyn FnMut(Tensor<2>, &Batch) -> Tensor<2> + Send + 'h>;

/// [`Hooks`] whose functions are all `Send`, so that they can be built on one thread and run on another.
///
/// ```no_run
/// use trimtab_models::{Batch, CausalLm, Pass, SendHooks, Site, trimtab_core::device};
///
/// let model = CausalLm::load("distilbert/distilgpt2", &device::cpu())?;
/// let batch = Batch::new(&[model.tokenizer().encode("Hello")?])?;
/// let mut ablation = SendHooks::new().replace(Site::MlpOutput(3), |x, _| x * 0.0);
/// let worker = std::thread::spawn(move || model.body().forward(&batch, Pass::new().hooks(&mut ablation.hooks())));
/// let hidden = worker.join().expect("the worker does not panic")?;
/// # Ok::<(), trimtab_models::Error>(())
/// ```
#[derive(Default)]
pub struct SendHooks<'h>(Vec<(Site, SendHook<'h>)>);

impl std::fmt::Debug for SendHooks<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(site, _)| site)).finish()
    }
}

impl<'h> SendHooks<'h> {
    /// No hooks.
    pub fn new() -> Self {
        Self::default()
    }

    /// As [`Hooks::read`].
    #[must_use]
    pub fn read(self, site: Site, mut hook: impl FnMut(&Tensor<2>, &Batch) + Send + 'h) -> Self {
        self.replace(site, move |x, batch| {
            hook(&x, batch);
            x
        })
    }

    /// As [`Hooks::replace`].
    #[must_use]
    pub fn replace(mut self, site: Site, hook: impl FnMut(Tensor<2>, &Batch) -> Tensor<2> + Send + 'h) -> Self {
        self.0.push((site, Box::new(hook)));
        self
    }

    /// Lends the functions to a call on this thread.
    pub fn hooks(&mut self) -> Hooks<'_> {
        self.0.iter_mut().fold(Hooks::new(), |hooks, (site, hook)| hooks.replace(*site, hook))
    }
}

/// The options of one forward pass. By default it runs from the token ids to [`Site::Final`].
#[derive(Debug, Default)]
#[must_use]
pub struct Pass<'a, 'h> {
    pub(crate) hooks: Option<&'a mut Hooks<'h>>,
    pub(crate) cache: Option<&'a mut KvCache>,
    pub(crate) start: Option<(Site, Tensor<2>)>,
    pub(crate) stop: Option<Site>,
    pub(crate) last_only: bool,
}

impl<'a, 'h> Pass<'a, 'h> {
    /// The whole model, without hooks or a cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs these hooks. Those at the start and stop sites run too.
    pub fn hooks(mut self, hooks: &'a mut Hooks<'h>) -> Self {
        self.hooks = Some(hooks);
        self
    }

    /// Continues the sequences in `cache`, and adds the batch to it. For decoders only.
    pub fn cache(mut self, cache: &'a mut KvCache) -> Self {
        self.cache = Some(cache);
        self
    }

    /// Starts from given activations at [`Site::Embeddings`] or a [`Site::Residual`].
    pub fn start_from(mut self, site: Site, activations: Tensor<2>) -> Self {
        self.start = Some((site, activations));
        self
    }

    /// Gives only each sequence's last row. The other tokens are dropped before the last block's MLP, and hooks from
    /// there on see a batch without them. It excludes [`stop_at`](Self::stop_at).
    pub fn last_only(mut self) -> Self {
        self.last_only = true;
        self
    }

    /// Stops at `site` and returns its activations.
    pub fn stop_at(mut self, site: Site) -> Self {
        self.stop = Some(site);
        self
    }
}

/// Why a pass left the model.
pub(crate) enum Exit {
    Stopped(Box<Tensor<2>>),
    Failed(Error),
}

impl Hooks<'_> {
    /// Runs the hooks of a site.
    pub(crate) fn run(&mut self, site: Site, mut x: Tensor<2>, batch: &Batch) -> Result<Tensor<2>, Error> {
        let shape = x.dims();
        for (_, hook) in self.0.iter_mut().filter(|(at, _)| *at == site) {
            x = hook(x, batch);
            if x.dims() != shape {
                return Err(Error::Pass(format!("the hook at {site:?} turned shape {shape:?} into {:?}", x.dims())));
            }
        }
        Ok(x)
    }
}
