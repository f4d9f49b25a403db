//! Variance, skewness, kurtosis, covariance and regression.
//!
//! Each state holds sums of powers of the distances from the mean, and is corrected as the mean moves (Welford, Chan,
//! Pébay). Sums of the values' own powers would lose every digit when the values are large and close together.

use arrow::array::ArrayRef;
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::Result;
use datafusion::logical_expr::AggregateUDF;
use datafusion::logical_expr::function::AccumulatorArgs;

use super::fold::Fold;
use super::folded::{Family, Folded};
use super::numbers::{doubles, values};

/// The count, the mean, and the sum of squared distances.
type Spread = [f64; 3];
/// Those, and the sums of third and fourth powers.
type Shape = [f64; 5];
/// The spread of y, that of x, the sum of the distances' products, and the sums of y and of x.
type Pairs = [f64; 9];

pub(super) fn functions() -> Vec<AggregateUDF> {
    let spread = Folded::<Statistic<3>>::function;
    let shape = Folded::<Statistic<5>>::function;
    let pairs = Folded::<Statistic<9>>::function;
    vec![
        spread("var_pop", |spread| (spread[0] > 0.0).then(|| variance(spread))),
        spread("var_samp", |[count, _, squares]| (count > 1.0).then(|| squares / (count - 1.0))),
        spread("stddev_pop", |spread| (spread[0] > 0.0).then(|| variance(spread).sqrt())),
        spread("stddev_samp", |[count, _, squares]| (count > 1.0).then(|| (squares / (count - 1.0)).sqrt())),
        spread("sem", |[count, _, squares]| (count > 0.0).then(|| squares.sqrt() / count)),
        shape("skewness", skewness),
        shape("kurtosis", kurtosis),
        shape("kurtosis_pop", kurtosis_pop),
        pairs("covar_pop", |pairs| Line::of(pairs).map(|line| line.covariance)),
        pairs("covar_samp", |[count, .., products, _, _]| (count > 1.0).then(|| products / (count - 1.0))),
        pairs("corr", |pairs| Line::of(pairs).map(|line| line.correlation())),
        pairs("regr_slope", |pairs| Line::of(pairs).map(|line| line.slope())),
        pairs("regr_intercept", |pairs| Line::of(pairs)?.intercept()),
        pairs("regr_r2", |pairs| Line::of(pairs)?.determination()),
        pairs("regr_sxx", |pairs| Line::of(pairs).map(|line| line.count * line.x_variance)),
        pairs("regr_syy", |pairs| Line::of(pairs).map(|line| line.count * line.y_variance)),
        pairs("regr_sxy", |pairs| Line::of(pairs).map(|line| line.count * line.covariance)),
        pairs("regr_avgx", |pairs| Line::of(pairs).map(|line| line.x_mean)),
        pairs("regr_avgy", |pairs| Line::of(pairs).map(|line| line.y_mean)),
        Folded::<Statistic<9>>::counting("regr_count", |pairs| Some(pairs[0])),
    ]
}

fn variance([count, _, squares]: Spread) -> f64 {
    if count > 1.0 { squares / count } else { 0.0 }
}

fn skewness([count, _, squares, cubes, _]: Shape) -> Option<f64> {
    let correction = (count * (count - 1.0)).sqrt() / (count - 2.0);
    (count > 2.0 && squares != 0.0).then(|| correction * cubes / count / (squares / count).powf(1.5))
}

fn kurtosis_pop([count, _, squares, _, fourths]: Shape) -> Option<f64> {
    (count > 1.0 && squares != 0.0).then(|| count * fourths / (squares * squares) - 3.0)
}

fn kurtosis(shape: Shape) -> Option<f64> {
    let count = shape[0];
    let excess = kurtosis_pop(shape).filter(|_| count > 3.0)?;
    Some((count - 1.0) * ((count + 1.0) * excess + 6.0) / ((count - 2.0) * (count - 3.0)))
}

/// What the least squares line through one or more pairs follows from.
struct Line {
    count: f64,
    x_mean: f64,
    y_mean: f64,
    x_variance: f64,
    y_variance: f64,
    covariance: f64,
}

impl Line {
    fn of([count, y_mean, y_squares, _, x_mean, x_squares, products, y_sum, x_sum]: Pairs) -> Option<Self> {
        (count > 0.0).then(|| Self {
            count,
            x_mean: x_sum / count,
            y_mean: y_sum / count,
            x_variance: variance([count, x_mean, x_squares]),
            y_variance: variance([count, y_mean, y_squares]),
            covariance: products / count,
        })
    }

    fn correlation(&self) -> f64 {
        let deviations = self.x_variance.sqrt() * self.y_variance.sqrt();
        if deviations == 0.0 { f64::NAN } else { self.covariance / deviations }
    }

    fn slope(&self) -> f64 {
        if self.x_variance == 0.0 { f64::NAN } else { self.covariance / self.x_variance }
    }

    fn intercept(&self) -> Option<f64> {
        (!self.slope().is_nan()).then(|| self.y_mean - self.slope() * self.x_mean)
    }

    fn determination(&self) -> Option<f64> {
        (self.x_variance != 0.0).then(|| if self.y_variance == 0.0 { 1.0 } else { self.correlation().powi(2) })
    }
}

/// A state whose first number is its count.
trait Moments: Copy {
    fn of_row(columns: &[ScalarBuffer<f64>], row: usize) -> Self;
    /// Neither is empty.
    fn merged(self, other: Self) -> Self;
}

/// Zero, or NaN for a value that is not finite.
fn own_distance(value: f64) -> f64 {
    value.abs() * 0.0
}

impl Moments for Spread {
    fn of_row(columns: &[ScalarBuffer<f64>], row: usize) -> Self {
        [1.0, columns[0][row], own_distance(columns[0][row])]
    }

    fn merged(self, [more, other_mean, other_squares]: Self) -> Self {
        let [count, mean, squares] = self;
        let gap = other_mean - mean;
        let shift = gap * more / (count + more);
        [count + more, mean + shift, squares + other_squares + gap * shift * count]
    }
}

impl Moments for Shape {
    fn of_row(columns: &[ScalarBuffer<f64>], row: usize) -> Self {
        let [count, mean, zero] = Spread::of_row(columns, row);
        [count, mean, zero, zero, zero]
    }

    fn merged(self, [b, b_mean, b2, b3, b4]: Self) -> Self {
        let [a, a_mean, a2, a3, a4] = self;
        let [count, mean, squares] = [a, a_mean, a2].merged([b, b_mean, b2]);
        let step = (b_mean - a_mean) / count;
        let cubes = a3 + b3 + step.powi(3) * count * a * b * (a - b) + 3.0 * step * (a * b2 - b * a2);
        let fourths = a4
            + b4
            + step.powi(4) * count * a * b * (a * a - a * b + b * b)
            + 6.0 * step * step * (a * a * b2 + b * b * a2)
            + 4.0 * step * (a * b3 - b * a3);
        [count, mean, squares, cubes, fourths]
    }
}

impl Moments for Pairs {
    fn of_row(columns: &[ScalarBuffer<f64>], row: usize) -> Self {
        let [_, y, y_zero] = Spread::of_row(columns, row);
        let [_, x, x_zero] = Spread::of_row(&columns[1..], row);
        [1.0, y, y_zero, 1.0, x, x_zero, y_zero * x_zero, y, x]
    }

    fn merged(self, other: Self) -> Self {
        let spread =
            |at: usize| [self[at], self[at + 1], self[at + 2]].merged([other[at], other[at + 1], other[at + 2]]);
        let [count, y_mean, y_squares] = spread(0);
        let [_, x_mean, x_squares] = spread(3);
        let between = (other[1] - self[1]) * ((other[4] - self[4]) * (self[0] * other[0] / count));
        let [products, y_sum, x_sum] = [6, 7, 8].map(|at| self[at] + other[at]);
        [count, y_mean, y_squares, count, x_mean, x_squares, products + between, y_sum, x_sum]
    }
}

struct Statistic<const LEN: usize>(fn([f64; LEN]) -> Option<f64>);

impl<const LEN: usize> Family for Statistic<LEN>
where
    [f64; LEN]: Moments,
{
    type Kind = fn([f64; LEN]) -> Option<f64>;

    fn new(kind: Self::Kind, _: &AccumulatorArgs) -> Result<Self> {
        Ok(Self(kind))
    }

    fn output(_: Self::Kind, _: &[DataType]) -> DataType {
        DataType::Float64
    }
}

impl<const LEN: usize> Fold for Statistic<LEN>
where
    [f64; LEN]: Moments,
{
    type State = [f64; LEN];
    type Batch = Vec<ScalarBuffer<f64>>;

    fn read(&self, columns: &[ArrayRef]) -> Result<Self::Batch> {
        columns.iter().map(values::<Float64Type>).collect()
    }

    #[inline]
    fn add(&self, state: &mut Self::State, batch: &Self::Batch, row: usize) -> Result<()> {
        self.merge(state, &Moments::of_row(batch, row))
    }

    #[inline]
    fn merge(&self, state: &mut Self::State, later: &Self::State) -> Result<()> {
        if state[0] == 0.0 {
            *state = *later;
        } else if later[0] != 0.0 {
            *state = state.merged(*later);
        }
        Ok(())
    }

    fn finish(&self, states: &[Self::State]) -> Result<ArrayRef> {
        Ok(doubles(states.iter().copied().map(self.0)))
    }
}
