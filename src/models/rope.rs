//! Rotary frequencies from a config, as transformers 4 or 5 spells it. The arithmetic is f32, as it is there.

use std::f32::consts::TAU;

use crate::error::Result;
use crate::ir::Rope;
use crate::load::Config;

pub(super) fn from_config(config: &Config, head_dim: usize) -> Result<Rope> {
    let section = config.section("rope_scaling")?.or(config.section("rope_parameters")?);
    let parameters = section.as_ref().unwrap_or(config);
    for place in [parameters, config] {
        if place.positive("partial_rotary_factor")?.is_some_and(|share| share != 1.0) {
            return Err(place.unsupported("partial_rotary_factor", "1"));
        }
    }
    let base = parameters.positive("rope_theta")?.or(config.positive("rope_theta")?).unwrap_or(10_000.0);
    let plain = (0..head_dim / 2).map(|pair| base.powf((2 * pair) as f32 / head_dim as f32).recip());

    let required = |key| parameters.positive(key)?.ok_or_else(|| parameters.invalid(key, "is missing"));
    let type_key =
        if section.is_some() && parameters.get::<String>("rope_type")?.is_none() { "type" } else { "rope_type" };
    let frequencies = match parameters.get::<String>(type_key)?.as_deref() {
        None | Some("default") => plain.collect(),
        Some("linear") => {
            let factor = required("factor")?;
            plain.map(|frequency| frequency / factor).collect()
        }
        Some("llama3") => {
            // Slow waves are stretched by the factor, fast ones are kept, and those between are blended.
            let (factor, trained) = (required("factor")?, required("original_max_position_embeddings")?);
            let (slow, fast) = (required("low_freq_factor")?, required("high_freq_factor")?);
            let blend = |frequency: f32| {
                let turns = trained / (TAU / frequency);
                let kept = if turns >= fast { 1.0 } else { ((turns - slow) / (fast - slow)).max(0.0) };
                (1.0 - kept) * frequency / factor + kept * frequency
            };
            plain.map(blend).collect()
        }
        Some(_) => return Err(parameters.unsupported(type_key, "default, linear, llama3")),
    };
    Ok(Rope { frequencies })
}
