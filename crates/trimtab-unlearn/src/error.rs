trimtab_core::method_error! {
    model: trimtab_models::Error;
    own: {
        /// The error of a loss or a forward pass, which is also the `source`. `downcast` gives its type back.
        #[error("running the model failed: {0}")]
        Caller(#[source] Box<dyn std::error::Error + Send + Sync>),
        #[error(
            "{origin}: the model recites none of these texts and holds no probe, so nothing could show that they are \
             gone; give prompts and answers that it does hold with the setting `probes`, or ask only for a rise in \
             perplexity with the setting `max_recall` at 1"
        )]
        NothingToForget { origin: String },
    }
}
