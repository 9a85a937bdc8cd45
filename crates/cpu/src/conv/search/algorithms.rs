//! The fast algorithms that are worth trying on one axis.

use tilewright_kernels::product::Window;
use tilewright_kernels::transform::{Algorithm, FOURIER_SIZES, Family, MAX_TOOM_COOK_INPUTS, Stage};

use crate::conv::cost::Edges;
use crate::conv::scheme::STAGES;
use crate::conv::tiles::{Tiles, ceil_div};

/// The most algorithms that one axis offers.
const MOST: usize = 7;

/// What an algorithm, or the lack of one, makes of a whole axis.
#[derive(Clone, Copy, Debug)]
pub(super) struct Offer {
    pub algorithm: Option<Algorithm>,
    pub products: f64,
    /// Terms in each sum.
    pub terms: f64,
    pub gain: f64,
    /// Each operand's length before and after its transform.
    pub natural: [f64; 3],
    pub transformed: [f64; 3],
    /// About the cycles that each operand's transform takes, for one vector.
    pub cycles: [f64; 3],
}

impl Offer {
    pub fn new(algorithm: Option<Algorithm>, window: Window, edges: &Edges) -> Self {
        let natural = [window.span().min(window.inputs), window.taps, window.outputs].map(|len| len as f64);
        let Some(algorithm) = algorithm else {
            let products = natural[1] * natural[2] * edges.density;
            return Self {
                algorithm,
                products,
                terms: natural[1],
                gain: 1.0,
                natural,
                transformed: natural,
                cycles: [0.0; 3],
            };
        };
        let (tiles, positions) = (Tiles::new(algorithm, window), algorithm.positions());
        let line =
            |stage: Stage| 0.3 * algorithm.operations(stage) as f64 + 0.5 * (positions + tiles.elements(stage)) as f64;
        let terms = tiles.count(Stage::Weights) as f64;
        Self {
            algorithm: Some(algorithm),
            products: tiles.tiles as f64 * terms * positions as f64,
            terms,
            gain: algorithm.error_gain(),
            natural,
            transformed: STAGES.map(|stage| tiles.count(stage) as f64 * positions as f64),
            cycles: STAGES.map(|stage| tiles.count(stage) as f64 * line(stage)),
        }
    }

    fn beats(&self, other: &Self) -> bool {
        let within = |own: f64, others: f64| own <= others * 1.03;
        within(self.products, other.products)
            && within(self.gain, other.gain * 1.15)
            && within(self.cycles[0] + self.cycles[2], other.cycles[0] + other.cycles[2])
            && within(self.transformed[1], other.transformed[1])
    }
}

/// The direct method, then the algorithms that save products and that no other beats in every respect.
pub(super) fn offers(window: Window, edges: &Edges) -> Vec<Offer> {
    let direct = Offer::new(None, window, edges);
    let (outputs, taps) = (ceil_div(window.outputs, window.dilation), ceil_div(window.taps, window.stride));
    let mut all = Vec::new();
    let mut add = |family: Family, tile: usize, chunk: usize| {
        let algorithm = Algorithm { family, outputs: tile, taps: chunk };
        if tile <= outputs.max(chunk) && chunk <= taps && outputs > 1 && algorithm.exists() {
            all.extend(
                Some(Offer::new(Some(algorithm), window, edges))
                    .filter(|offer| offer.products < 0.92 * direct.products),
            );
        }
    };
    for chunk in 2..MAX_TOOM_COOK_INPUTS {
        (2..=MAX_TOOM_COOK_INPUTS + 1 - chunk).for_each(|tile| add(Family::ToomCook, tile, chunk));
    }
    for size in FOURIER_SIZES {
        add(Family::Fourier, size / 2, size / 2);
        for pieces in 1..=2 {
            let (chunk, tile) = (ceil_div(taps, pieces), ceil_div(outputs, pieces));
            add(Family::Fourier, (size + 1).saturating_sub(chunk).min(outputs), chunk);
            add(Family::Fourier, tile, (size + 1).saturating_sub(tile).min(taps));
        }
    }
    all.sort_by(|a, b| a.products.total_cmp(&b.products));
    let mut kept: Vec<Offer> = Vec::new();
    for offer in all {
        if !kept.iter().any(|other| other.beats(&offer)) {
            kept.retain(|other| !offer.beats(other));
            kept.push(offer);
        }
    }
    // Thin out neighbours, so that both the leanest and the most accurate remain.
    while kept.len() > MOST {
        let gap = |at: usize| kept[at + 1].products / kept[at - 1].products * kept[at].gain.recip().powf(0.1);
        let closest = (2..kept.len() - 1).min_by(|&a, &b| gap(a).total_cmp(&gap(b))).unwrap_or(1);
        kept.remove(closest);
    }
    kept.insert(0, direct);
    kept
}
