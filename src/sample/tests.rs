use rand_xoshiro::Xoshiro256PlusPlus;

use super::*;

fn sampler(options: SampleOptions, vocab: usize) -> Sampler {
    Sampler::new(&options, &GenerationConfig::default(), vocab).unwrap()
}

/// A long tail with a few likely tokens, over several blocks and a part of one.
fn some_logits(seed: u64) -> Vec<f32> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut uniform = move || (random.next_u32() as f32 + 1.0) / 2f32.powi(32);
    (0..1003).map(|_| -1.6 * uniform().ln() - 4.0).collect()
}

/// Each token's probability, straight from the definitions: in f64, with a full sort.
fn defined(logits: &[f32], options: &SampleOptions) -> Vec<f64> {
    let weight = |token: usize| (f64::from(logits[token]) / options.temperature.unwrap_or(1.0)).exp();
    let total = |tokens: &[usize]| tokens.iter().map(|&token| weight(token)).sum::<f64>();
    let mut kept: Vec<usize> = (0..logits.len()).collect();
    kept.sort_by(|&left, &right| logits[right].total_cmp(&logits[left]));
    kept.truncate(options.top_k.map_or(usize::MAX, |k| k as usize));
    if let Some(top_p) = options.top_p {
        kept.truncate((1..kept.len()).find(|&n| total(&kept[..n]) >= top_p * total(&kept)).unwrap_or(kept.len()));
    }
    let least = options.min_p.unwrap_or(0.0) * weight(kept[0]);
    kept.retain(|&token| weight(token) >= least);
    (0..logits.len()).map(|token| if kept.contains(&token) { weight(token) / total(&kept) } else { 0.0 }).collect()
}

/// Pearson's chi-squared test at p = 0.0001, with the rare tokens pooled. An impossible token fails at once.
fn draws_follow(options: &SampleOptions, logits: &[f32], allowed: Option<&[u32]>, probabilities: &[f64]) -> bool {
    const DRAWS: usize = 30_000;
    let mut sampler = sampler(options.clone().seed(1), logits.len());
    let history = vec![-1; DRAWS];
    let mut counts = vec![0.0; logits.len()];
    for position in 0..DRAWS {
        counts[sampler.pick(logits, &history[..position], allowed).unwrap() as usize] += 1.0;
    }
    let cells = counts.into_iter().zip(probabilities.iter().map(|probability| probability * DRAWS as f64));
    let (mut common, rare): (Vec<_>, Vec<_>) = cells.partition(|&(_, expected)| expected >= 10.0);
    if rare.iter().any(|&(count, expected)| count > 0.0 && expected == 0.0) {
        return false;
    }
    common.extend(rare.into_iter().reduce(|sum, cell| (sum.0 + cell.0, sum.1 + cell.1)).filter(|cell| cell.1 > 0.0));
    let statistic: f64 = common.iter().map(|(count, expected)| (count - expected).powi(2) / expected).sum();
    // Wilson and Hilferty's approximation of the critical value.
    let freedom = (common.len() - 1).max(1) as f64;
    let spread = 2.0 / (9.0 * freedom);
    statistic <= freedom * (1.0 - spread + 3.719 * spread.sqrt()).powi(3)
}

#[test]
fn draws_follow_the_definition_of_each_setting() {
    let options = SampleOptions::default;
    let settings = [
        options(),
        options().temperature(0.6),
        options().temperature(3),
        options().top_k(1),
        options().top_k(5),
        options().top_k(300).temperature(2),
        options().top_k(5000),
        options().top_p(0),
        options().top_p(0.5).temperature(2),
        options().top_p(0.95),
        options().min_p(0.02),
        options().min_p(1),
        options().temperature(1.7).top_k(40).top_p(0.8),
        options().temperature(1.7).top_k(40).top_p(0.9).min_p(0.1),
    ];
    for (seed, options) in (0..).zip(settings) {
        let logits = some_logits(seed);
        assert!(draws_follow(&options, &logits, None, &defined(&logits, &options)), "{options:?}");
    }
}

#[test]
fn the_statistical_test_sees_a_small_mistake() {
    let logits = some_logits(0);
    let options = SampleOptions::default;
    assert!(!draws_follow(&options(), &logits, None, &defined(&logits, &options().temperature(1.05))));
    assert!(!draws_follow(&options().top_k(5), &logits, None, &defined(&logits, &options().top_k(6))));
}

#[test]
fn biases_and_masks_come_before_the_cutoffs() {
    let logits = some_logits(7);
    let options = SampleOptions::default().top_k(30).top_p(0.9);
    let allowed: Vec<u32> = (0..32).map(|word| [0, u32::MAX, 0x0f0f_3355][word % 3]).collect();
    let mut changed = logits.clone();
    (changed[0], changed[40]) = (changed[0] + 50.0, changed[40] + 7.5);
    (0..logits.len())
        .filter(|token| allowed[token / 32] >> (token % 32) & 1 == 0)
        .for_each(|token| changed[token] = -1e9);
    let biased = options.clone().logit_bias(r#"{"0": 50, "40": 7.5}"#);
    assert!(draws_follow(&biased, &logits, Some(&allowed), &defined(&changed, &options)));
}

#[test]
fn the_coldest_temperatures_pick_the_likeliest_token() {
    let mut logits = some_logits(3);
    logits[1002] = 30.0;
    for temperature in [0.0, 1e-300, 1e-40, 1e-9, 1e-7, 1e-3] {
        let options = SampleOptions::default().temperature(temperature).top_p(0.9);
        assert_eq!(sampler(options, logits.len()).pick(&logits, &[], None).unwrap(), 1002);
    }
}

#[test]
fn penalties_count_the_history_as_it_grows() {
    let pick = |options: SampleOptions| {
        let mut sampler = sampler(options.temperature(0), 5);
        [&[0][..], &[0, 0]].map(|history| sampler.pick(&[3.0, 2.0, -1.0, -9.0, -9.0], history, None).unwrap())
    };
    let options = SampleOptions::default;
    assert_eq!([1.4, 1.6].map(|penalty| pick(options().repeat_penalty(penalty))), [[0, 0], [1, 1]]);
    assert_eq!([0.9, 1.1].map(|penalty| pick(options().presence_penalty(penalty))), [[0, 0], [1, 1]]);
    assert_eq!([0.4, 0.6].map(|penalty| pick(options().frequency_penalty(penalty))), [[0, 0], [0, 1]]);
}

#[test]
fn only_the_repeat_penalty_counts_what_came_before_the_answer() {
    let pick = |options: SampleOptions| {
        let mut sampler = sampler(options.temperature(0), 3).answering_from(3);
        [3, 4, 5].map(|len| sampler.pick(&[3.0, 2.0, -9.0], &[0; 5][..len], None).unwrap())
    };
    let options = SampleOptions::default;
    assert_eq!(pick(options().repeat_penalty(1.6)), [1, 1, 1]);
    assert_eq!(pick(options().presence_penalty(1.1)), [0, 1, 1]);
    assert_eq!(pick(options().frequency_penalty(0.6)), [0, 0, 1]);
}

#[test]
fn logits_that_are_not_finite_are_an_error() {
    for (bad, token) in [(f32::NAN, 0), (f32::INFINITY, 500), (f32::NEG_INFINITY, 1002)] {
        let mut logits = some_logits(0);
        logits[token] = bad;
        assert!(sampler(SampleOptions::default(), logits.len()).pick(&logits, &[], None).is_err());
    }
}

#[test]
fn a_shortlist_gives_the_token_of_the_whole_row_or_none() {
    let options = SampleOptions::default;
    // Each with the fewest and the most of 200 picks that the shortlist should settle.
    let settings = [
        (options().temperature(0), 200..=200),
        (options().top_k(20).top_p(0.8).min_p(0.01).temperature(1.5), 200..=200),
        (options().top_k(36).temperature(2).repeat_penalty(3).frequency_penalty(0.1), 20..=180),
        (options().temperature(0).presence_penalty(2).logit_bias(r#"{"3": -100}"#), 200..=200),
        (options().top_k(41).temperature(2), 0..=0),
        (options().temperature(0).logit_bias(r#"{"3": 100}"#), 0..=0),
        (options().temperature(0).presence_penalty(-2), 0..=0),
    ];
    for (options, expected) in settings {
        let is_settled = |&seed: &u64| {
            let logits = some_logits(seed);
            let history = Vec::from_iter((0..110).map(|index| index * 9));
            let floor = Row::new(&logits).unwrap().ranked(41, f32::MIN);
            let tokens = logits.iter().copied().enumerate().filter(|&(_, logit)| logit > floor).collect();
            let [mut whole, mut brief] = [(); 2].map(|()| sampler(options.clone().seed(seed as i64), logits.len()));
            let picked = brief.pick_among(&Shortlist { floor, tokens }, &history);
            picked.inspect(|&token| assert_eq!(token, whole.pick(&logits, &history, None).unwrap())).is_some()
        };
        let settled = (0..200).filter(is_settled).count();
        assert!(expected.contains(&settled), "{options:?}: {settled}");
    }
}

#[test]
fn penalties_in_a_moving_window_are_those_of_its_tokens_alone() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(5);
    let history: Vec<i32> = (0..300).map(|_| (random.next_u32() % 13) as i32 - 1).collect();
    for (window, first_counted, answer_start) in [(0, 20, 50), (1, 0, 0), (7, 30, 40), (40, 10, 100)] {
        let options = SampleOptions::default().repeat_penalty(1.5).frequency_penalty(0.3).presence_penalty(0.7);
        let options = options.temperature(0).penalty_window(window);
        let mut sampler = sampler(options, 12).counting_from(first_counted).answering_from(answer_start);
        let mut len = first_counted;
        while len < history.len() {
            let logits = &some_logits(len as u64)[..12];
            let start = first_counted.max(if window == 0 { 0 } else { len.saturating_sub(window) });
            let count = |token, from: usize| history[from.min(len)..len].iter().filter(|&&held| held == token).count();
            let penalised = |token: i32| {
                let logit = logits[token as usize];
                let scaled = if logit > 0.0 { logit / 1.5 } else { logit * 1.5 };
                match (count(token, start), count(token, start.max(answer_start))) {
                    (0, _) => logit,
                    (_, 0) => scaled,
                    (_, said) => scaled - (0.7 + 0.3 * said as f32),
                }
            };
            let expected = (0..12).max_by(|&left, &right| penalised(left).total_cmp(&penalised(right)));
            assert_eq!(sampler.pick(logits, &history[..len], None).ok(), expected, "{window} at {len}");
            len += 1 + (random.next_u32() % 3 * (random.next_u32() % 6)) as usize;
        }
    }
}

#[test]
fn dry_penalises_each_token_by_the_longest_repeat_that_it_would_extend() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(6);
    let mut penalised = 0;
    for _ in 0..2000 {
        let [kinds, len, allowed, unbroken] = [3, 60, 3, 12].map(|most| 1 + random.next_u32() as usize % most);
        let history: Vec<i32> = (0..len).map(|_| (random.next_u32() as usize % kinds) as i32).collect();
        let penalty = |token: i32| {
            let comes_again = |length: usize| {
                let repeat = [&history[len - length..], &[token]].concat();
                history.windows(length + 1).any(|earlier| earlier == repeat)
            };
            let longest = (allowed..=unbroken.min(len)).rfind(|&length| comes_again(length))?;
            Some((token, 0.5 * 2f32.powi((longest - allowed) as i32)))
        };
        let expected: Vec<_> = (0..3).filter_map(penalty).collect();
        let options = SampleOptions::default().dry_multiplier(0.5).dry_base(2).dry_allowed_length(allowed);
        assert_eq!(Dry::new(&options).unwrap().penalties(&history, unbroken), expected, "{history:?}");
        penalised += expected.len();
    }
    assert!(penalised > 1000);
    let steep = Dry::new(&SampleOptions::default().dry_multiplier(100).dry_base(100)).unwrap();
    assert_eq!(steep.penalties(&[7; 9000], 9000), [(7, 1e9)]);
}

#[test]
fn draws_that_avoid_banned_tokens_keep_the_odds_of_the_others() {
    let logits = [3.0, 2.5, 1.0, 0.0, 2.0];
    let mut sampler = sampler(SampleOptions::default().seed(1), 5);
    let history = vec![-1; 20_000];
    for allowed in [None, Some(&[0b11111][..])] {
        let mut counts = [0.0; 5];
        for position in 0..history.len() {
            let is_banned = |token| Ok([0, 1, 4].contains(&token));
            counts[sampler.pick_unless(&logits, &history[..position], allowed, is_banned).unwrap() as usize] += 1.0;
        }
        assert_eq!(counts[2] + counts[3], 20_000.0);
        // Four standard deviations.
        assert!((counts[2] / 20_000.0 - 1.0 / (1.0 + (-1f64).exp())).abs() < 0.0126, "{counts:?}");
    }
    let logits = some_logits(0);
    let mut greedy = self::sampler(SampleOptions::default().temperature(0), logits.len());
    assert_eq!(greedy.pick_unless(&logits, &[], None, |token| Ok(token != 77)).unwrap(), 77);
    assert!(greedy.pick_unless(&logits, &[], None, |_| Ok(true)).is_err());
}
