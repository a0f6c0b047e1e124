//! RoPE from a config, as transformers 4 or 5 spells it. The arithmetic is f32, as it is there.

use std::f32::consts::TAU;
use std::sync::Arc;

use serde_json::json;

use crate::error::Result;
use crate::formats::Config;
use crate::ir::Rope;

/// The key for the context that a model was trained on, before its RoPE was stretched.
pub const TRAINED: &str = "original_max_position_embeddings";

pub const PROPORTIONAL: &str = "proportional";
const KINDS: [&str; 6] = ["default", "linear", "llama3", "yarn", "longrope", PROPORTIONAL];

pub struct RopeSpec {
    pub base: f32,
    /// The elements of a head that pairs are taken from.
    pub dim: usize,
    /// See [`TRAINED`].
    pub trained: usize,
    pub scaling: Scaling,
    /// The frequencies that follow from the above.
    pub rope: Rope,
    /// The length that the scaling stretches the model to, if that may be more than the config's own.
    pub reach: usize,
    /// The length from which the long frequencies apply.
    pub long_from: Option<usize>,
    /// What YaRN makes of `mscale_all_dim`. A family may grow whole queries and keys by it.
    pub score_growth: f32,
}

pub enum Scaling {
    None,
    Linear {
        factor: f32,
    },
    Bands(Bands),
    /// Only a share of the pairs rotates, each as it would if all did, but slower by the factor.
    Proportional {
        factor: f32,
    },
    /// LongRoPE: a divisor for each frequency.
    Long {
        short: Vec<f32>,
        long: Vec<f32>,
    },
    Yarn(Yarn),
}

/// Slow waves are stretched by the factor, fast ones are kept, and those between are blended.
#[derive(Clone, Copy)]
pub struct Bands {
    pub factor: f32,
    /// In rotations over the trained context.
    slow: f32,
    fast: f32,
}

/// Like [`Bands`], but the blend is linear in a frequency's index, and the rotated elements grow.
#[derive(Clone, Copy)]
pub struct Yarn {
    pub factor: f32,
    pub beta_fast: f64,
    pub beta_slow: f64,
    pub truncate: bool,
    pub attention_factor: Option<f32>,
    /// `mscale` and `mscale_all_dim`, if both are set.
    pub mscales: Option<[f64; 2]>,
}

/// What a family's attention does with a config's RoPE keys.
#[derive(Clone, Copy, Default)]
pub struct RopeQuirks {
    /// The family follows `partial_rotary_factor`.
    pub is_partial: bool,
    /// The family takes "su" and "yarn" for older names of LongRoPE.
    pub has_old_names: bool,
}

/// The section of a config that describes a model's one RoPE.
pub fn section(config: &Config) -> Result<Option<Config>> {
    Ok(config.section("rope_scaling")?.or(config.section("rope_parameters")?))
}

fn type_key(section: &Config) -> &'static str {
    section.spelling(&["rope_type", "type"])
}

impl RopeSpec {
    /// The one RoPE of a model.
    pub fn read(config: &Config, head_dim: usize, quirks: RopeQuirks) -> Result<Arc<Self>> {
        let base = config.positive("rope_theta")?.unwrap_or(10_000.0);
        Self::from_section(config, section(config)?, base, head_dim, quirks)
    }

    /// The RoPE for one of `layer_types`. Older configs have its base under `base_key`, and one `rope_scaling`.
    pub fn read_for_layers(config: &Config, kind: &str, base_key: &str, head_dim: usize) -> Result<Arc<Self>> {
        let own = config.section("rope_parameters")?.map(|all| all.section(kind)).transpose()?.flatten();
        let section = match (config.section("rope_scaling")?, own) {
            (Some(scaling), Some(own)) => Some(scaling.over(&own)),
            (scaling, own) => scaling.or(own),
        };
        Self::from_section(config, section, config.required_positive(base_key)?, head_dim, RopeQuirks::default())
    }

    fn from_section(
        config: &Config,
        section: Option<Config>,
        base: f32,
        head_dim: usize,
        quirks: RopeQuirks,
    ) -> Result<Arc<Self>> {
        let parameters = section.as_ref().unwrap_or(config);
        let sharer = if parameters.has("partial_rotary_factor") { parameters } else { config };
        let share = sharer.get::<f64>("partial_rotary_factor")?.unwrap_or(1.0);
        let kind: Option<String> =
            section.as_ref().map(|section| section.get(type_key(section))).transpose()?.flatten();
        let is_known = |kind: &str| KINDS.contains(&kind) || quirks.has_old_names && kind == "su";
        if let Some(section) = section.as_ref().filter(|_| !kind.as_deref().is_none_or(is_known)) {
            return Err(section.unsupported(type_key(section), &KINDS.join(", ")));
        }
        let is_proportional = kind.as_deref() == Some(PROPORTIONAL);
        if share != 1.0 && !quirks.is_partial && !is_proportional {
            return Err(sharer.unsupported("partial_rotary_factor", "1 in this family"));
        }
        let rotated = (head_dim as f64 * share) as usize;
        let dim = if is_proportional { head_dim } else { rotated };
        if !(2..=head_dim).contains(&rotated) || !dim.is_multiple_of(2) {
            let key = if share == 1.0 { "head_dim" } else { "partial_rotary_factor" };
            return Err(sharer.invalid(key, "must leave an even number of a head's elements to rotate"));
        }
        let positions = config.size("max_position_embeddings")?;
        // Only a scaling needs this length, so only one refuses it.
        let trained = if config.has(TRAINED) { config.size(TRAINED) } else { parameters.size_or(TRAINED, positions) };
        let mut spec = Self {
            base: parameters.positive("rope_theta")?.filter(|_| section.is_some()).unwrap_or(base),
            dim,
            trained: *trained.as_ref().unwrap_or(&positions),
            scaling: Scaling::None,
            rope: Rope::new(Vec::new()),
            reach: 0,
            long_from: None,
            score_growth: 1.0,
        };
        spec.rope = Rope::new(spec.waves().map(f32::recip).collect());
        spec.rope.frequencies.truncate(rotated / 2);
        if let Some(section) = section {
            spec.scaling = spec.scale(&section, positions, trained, quirks)?;
        }
        Ok(Arc::new(spec))
    }

    /// The positions in which each pair rotates by one radian, before any scaling.
    pub fn waves(&self) -> impl Iterator<Item = f32> {
        (0..self.dim / 2).map(|pair| self.base.powf((2 * pair) as f32 / self.dim as f32))
    }

    /// Applies the section's scaling, and gives it.
    fn scale(
        &mut self,
        section: &Config,
        positions: usize,
        trained: Result<usize>,
        quirks: RopeQuirks,
    ) -> Result<Scaling> {
        let Some(kind) = section.get::<String>(type_key(section))?.filter(|kind| kind != "default") else {
            return Ok(Scaling::None);
        };
        let trained = trained?;
        let stretch = section.positive("factor")?.unwrap_or(positions as f32 / trained as f32);
        if let Some(weight) = section.get("mscale_all_dim")? {
            self.score_growth = growth(stretch, weight) as f32;
        }
        match kind.as_str() {
            "linear" => {
                let factor = section.required_positive("factor")?;
                self.rope.frequencies.iter_mut().for_each(|frequency| *frequency /= factor);
                Ok(Scaling::Linear { factor })
            }
            PROPORTIONAL => {
                let factor = section.positive("factor")?.unwrap_or(1.0);
                self.rope.frequencies.iter_mut().for_each(|frequency| *frequency /= factor);
                Ok(Scaling::Proportional { factor })
            }
            "llama3" => {
                let bands = Bands {
                    factor: section.required_positive("factor")?,
                    slow: section.required_positive("low_freq_factor")?,
                    fast: section.required_positive("high_freq_factor")?,
                };
                for frequency in &mut self.rope.frequencies {
                    let kept = bands.kept(trained as f32 / (TAU / *frequency));
                    *frequency = (1.0 - kept) * *frequency / bands.factor + kept * *frequency;
                }
                Ok(Scaling::Bands(bands))
            }
            name if name == "longrope" || quirks.has_old_names && ["su", "yarn"].contains(&name) => {
                let divisors = |key: &str| match section.require::<Vec<f32>>(key)? {
                    list if list.len() == self.dim / 2 && list.iter().all(|&divisor| divisor > 0.0) => Ok(list),
                    _ => Err(section.invalid(key, &format!("must hold {} numbers above zero", self.dim / 2))),
                };
                let short = divisors("short_factor")?;
                let long = divisors("long_factor")?;
                let divided = |list: &[f32]| self.waves().zip(list).map(|(wave, by)| (wave * by).recip()).collect();
                let usual = (1.0 + stretch.max(1.0).ln() / (trained.max(2) as f32).ln()).sqrt();
                let magnitude = section.positive("attention_factor")?.unwrap_or(usual);
                self.rope =
                    Rope { frequencies: divided(&short), long_frequencies: divided(&long), magnitude, ..self.rope };
                self.long_from = (self.rope.frequencies != self.rope.long_frequencies).then_some(trained + 1);
                Ok(Scaling::Long { short, long })
            }
            "yarn" => {
                let yarn = Yarn::read(section, stretch)?;
                yarn.apply(&mut self.rope, self.base, trained);
                self.reach = ((f64::from(stretch) * trained as f64) as usize).min(1 << 24);
                Ok(Scaling::Yarn(yarn))
            }
            _ => unreachable!("the kind was checked"),
        }
    }
}

impl Bands {
    /// The share of a frequency that stays as it is.
    pub fn kept(self, rotations: f32) -> f32 {
        if rotations >= self.fast { 1.0 } else { ((rotations - self.slow) / (self.fast - self.slow)).max(0.0) }
    }
}

impl Yarn {
    pub const BETA_FAST: f64 = 32.0;
    pub const BETA_SLOW: f64 = 1.0;

    fn read(section: &Config, factor: f32) -> Result<Self> {
        let nonzero = |key| section.get::<f64>(key).map(|number| number.filter(|&number| number != 0.0));
        Ok(Self {
            factor,
            beta_fast: nonzero("beta_fast")?.unwrap_or(Self::BETA_FAST),
            beta_slow: nonzero("beta_slow")?.unwrap_or(Self::BETA_SLOW),
            truncate: section.with_defaults(json!({"truncate": true})).flag("truncate")?,
            attention_factor: section.positive("attention_factor")?,
            mscales: nonzero("mscale")?.zip(nonzero("mscale_all_dim")?).map(Into::into),
        })
    }

    fn apply(self, rope: &mut Rope, base: f32, trained: usize) {
        let pairs = rope.frequencies.len() as f64;
        let index_with =
            |rotations: f64| pairs * (trained as f64 / (rotations * std::f64::consts::TAU)).ln() / f64::from(base).ln();
        let [first, last] = [self.beta_fast, self.beta_slow].map(index_with);
        let first = if self.truncate { first.floor() } else { first }.max(0.0);
        let last = if self.truncate { last.ceil() } else { last }.min(2.0 * pairs - 1.0);
        let span = if first == last { 0.001 } else { last - first };
        for (index, frequency) in rope.frequencies.iter_mut().enumerate() {
            let stretched = ((index as f64 - first) / span).clamp(0.0, 1.0) as f32;
            *frequency = *frequency / self.factor * stretched + *frequency * (1.0 - stretched);
        }
        let usual = match self.mscales {
            Some([rotated, all]) => growth(self.factor, rotated) / growth(self.factor, all),
            None => growth(self.factor, 1.0),
        };
        rope.magnitude = self.attention_factor.unwrap_or(usual as f32);
    }
}

fn growth(factor: f32, weight: f64) -> f64 {
    0.1 * weight * f64::from(factor.max(1.0)).ln() + 1.0
}
