//! The keys that `transformers` allows in the config of any text model.

use serde_json::Value;

use crate::Error;
use crate::config::Config;

/// Keys that change the results in a way that no architecture here has.
const UNSUPPORTED: [&str; 6] = [
    "quantization_config",
    "per_layer_config",
    "attention_chunk_size",
    "kv_sharing_modes",
    "fusion_config",
    "configuration_files",
];

/// Where and how a model was saved, trained or is to be called. The precision is the caller's choice, whatever `dtype` says.
const BOOKKEEPING: &str = "transformers_version _name_or_path name_or_path _commit_hash dtype torch_dtype use_cache \
    return_dict output_attentions output_hidden_states output_past torchscript use_bfloat16 tf_legacy_loss \
    attn_implementation _attn_implementation _attn_implementation_autoset experts_implementation initializer_range \
    gradient_checkpointing chunk_size_feed_forward pruned_heads tie_encoder_decoder cross_attention_hidden_size \
    is_decoder finetuning_task task_specific_params prefix transformers.js_config";

/// What the tokenizer, the choice of a weights file, or the head of a classifier reads, and no other part.
const READ_ELSEWHERE: &str = "tokenizer_class transformers_weights tie_word_embeddings id2label label2id num_labels \
    _num_labels problem_type bos_token_id eos_token_id pad_token_id sep_token_id";

/// Old configs hold the defaults for generating. Those that ban tokens are read with the generation config.
const GENERATION: &str = "max_length min_length do_sample early_stopping num_beams num_beam_groups diversity_penalty \
    temperature top_k top_p typical_p repetition_penalty length_penalty no_repeat_ngram_size \
    encoder_no_repeat_ngram_size encoder_repetition_penalty bad_words_ids num_return_sequences output_scores \
    return_dict_in_generate forced_bos_token_id forced_eos_token_id decoder_start_token_id remove_invalid_values \
    exponential_decay_length_penalty suppress_tokens begin_suppress_tokens epsilon_cutoff eta_cutoff";

pub(super) fn account_for(config: &Config, is_decoder: bool) -> Result<(), Error> {
    UNSUPPORTED.iter().try_for_each(|key| config.require(key, Value::Null))?;
    config.require("is_causal", is_decoder)?;
    config.require("is_encoder_decoder", false)?;
    config.require("add_cross_attention", false)?;
    [BOOKKEEPING, READ_ELSEWHERE, GENERATION].into_iter().for_each(|keys| config.without_effect(keys));
    Ok(())
}
