use super::*;

const PROBABILITIES: [f32; 5] = [0.1, 0.4, 0.05, 0.25, 0.2];

fn sampler(options: SampleOptions) -> Sampler {
    Sampler::new(&options, &GenerationConfig::default(), PROBABILITIES.len()).unwrap()
}

/// Draws at many positions, and compares the counts with `weights` to four standard deviations.
fn assert_draws_follow(options: SampleOptions, weights: [f32; 5]) {
    const DRAWS: usize = 20_000;
    let (mut sampler, history, mut counts) = (sampler(options.seed(1)), vec![-1; DRAWS], [0.0; 5]);
    for position in 0..DRAWS {
        counts[sampler.pick(&PROBABILITIES.map(f32::ln), &history[..position]).unwrap() as usize] += 1.0;
    }
    for (count, weight) in counts.iter().zip(weights) {
        let share = weight / weights.iter().sum::<f32>();
        let spread = (DRAWS as f32 * share * (1.0 - share)).sqrt();
        assert!((count - share * DRAWS as f32).abs() <= 4.0 * spread, "{counts:?} against {weights:?}");
    }
}

#[test]
fn draws_follow_the_definition_of_each_setting() {
    let options = SampleOptions::default;
    assert_draws_follow(options(), PROBABILITIES);
    assert_draws_follow(options().temperature(0.5), PROBABILITIES.map(|p| p * p));
    assert_draws_follow(options().temperature(0), [0.0, 1.0, 0.0, 0.0, 0.0]);
    assert_draws_follow(options().top_k(2), [0.0, 0.4, 0.0, 0.25, 0.0]);
    assert_draws_follow(options().top_p(0.7), [0.0, 0.4, 0.0, 0.25, 0.2]);
    assert_draws_follow(options().top_p(0), [0.0, 1.0, 0.0, 0.0, 0.0]);
    assert_draws_follow(options().top_k(3).top_p(0.7), [0.0, 0.4, 0.0, 0.25, 0.0]);
    assert_draws_follow(options().min_p(0.2), [0.1, 0.4, 0.0, 0.25, 0.2]);
    assert_draws_follow(options().logit_bias(r#"{"1": -100, "2": 0.693147}"#), [0.1, 0.0, 0.1, 0.25, 0.2]);
}

#[test]
fn penalties_count_the_history() {
    let pick = |options: SampleOptions, history: &[i32]| {
        sampler(options.temperature(0)).pick(&[3.0, 2.0, -1.0, -9.0, -9.0], history).unwrap()
    };
    let options = SampleOptions::default;
    assert_eq!([1.4, 1.6].map(|penalty| pick(options().repeat_penalty(penalty), &[0, 0])), [0, 1]);
    assert_eq!([0.9, 1.1].map(|penalty| pick(options().presence_penalty(penalty), &[0, 0])), [0, 1]);
    assert_eq!([0.4, 0.6].map(|penalty| pick(options().frequency_penalty(penalty), &[0, 0])), [0, 1]);
}

#[test]
fn logits_that_are_not_finite_are_an_error() {
    for bad in [f32::NAN, f32::INFINITY] {
        assert!(sampler(SampleOptions::default()).pick(&[0.0, 1.0, bad, 0.0, 0.0], &[]).is_err());
    }
}
