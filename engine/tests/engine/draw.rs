//! Draws random projects: calendars, and models of many shapes over two sources and a dimension.

use fastrand::Rng;
use spanwise_engine::time::{Calendar, DAY, Every, HOUR, MINUTE, Span, Zone};

const ZONES: [&str; 6] =
    ["UTC", "America/New_York", "Europe/Berlin", "Asia/Kolkata", "Australia/Lord_Howe", "America/Santiago"];

/// Each starts a few days with a clock change, or the end of a week, a month or a year.
pub const WINDOWS: [&str; 6] = ["2024-03-09", "2024-11-02", "2024-03-30", "2024-04-05", "2024-09-07", "2024-12-29"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Source,
    Filter,
    Group,
    GroupByDate,
    Window,
    Union,
    LeftJoin,
    FullJoin,
    Shift,
    Dimension,
    Rolling,
    All,
    Whole,
    Running,
    Star,
    Positional,
    Natural,
    Spine,
    Clock,
}

/// How a table presents the columns `t`, `k` and `v`, and perhaps one more.
#[derive(Clone, Debug)]
pub struct Columns {
    /// Those after `t`, in order.
    names: Vec<&'static str>,
    type_of_v: &'static str,
    /// The expression of the extra column.
    extra: &'static str,
}

impl Default for Columns {
    fn default() -> Self {
        Self { names: vec!["k", "v"], type_of_v: "bigint", extra: "k" }
    }
}

impl Columns {
    /// Reorders, retypes, adds, renames or drops one.
    pub fn change(&mut self, random: &mut Rng) {
        let extra = self.names.iter().position(|name| !["k", "v"].contains(name));
        match (random.u8(..5), extra) {
            (0 | 1, _) => self.names.rotate_left(1),
            (2, _) => self.type_of_v = ["int", "bigint", "double", "decimal(18,2)"][random.usize(..4)],
            (_, None) => {
                self.names.insert(random.usize(..=2), "x");
                // A column of NULLs changes no digest.
                self.extra = ["k", "CAST(NULL AS bigint)"][random.usize(..2)];
            }
            (3, Some(at)) => self.names[at] = if self.names[at] == "x" { "y" } else { "x" },
            (_, Some(at)) => drop(self.names.remove(at)),
        }
    }

    fn select(&self, from: &str) -> String {
        let item = |name: &&str| match *name {
            "k" => "k".into(),
            "v" => format!("CAST(v AS {}) AS v", self.type_of_v),
            extra => format!("{} AS {extra}", self.extra),
        };
        format!("SELECT t, {} FROM ({from})", self.names.iter().map(item).collect::<Vec<_>>().join(", "))
    }

    /// A source's keys for the type of `v`, and for whether its feed's `x` is taken.
    fn keys(&self) -> String {
        let exclude = if self.names.contains(&"y") { "['x']" } else { "[]" };
        format!("columns = {{ v = '{}' }}\nexclude = {exclude}", self.type_of_v)
    }
}

#[derive(Clone, Debug)]
pub struct Table {
    pub name: String,
    pub calendar: Calendar,
    pub shape: Shape,
    pub inputs: [usize; 2],
    /// What `date_trunc` cuts by.
    pub unit: Every,
    /// A number in the SQL, which edits change.
    pub constant: i64,
    pub columns: Columns,
}

fn name_of(every: Every) -> String {
    format!("{every:?}").to_lowercase()
}

fn calendar(random: &mut Rng, home: &Zone, grains: &[Every]) -> Calendar {
    let every = grains[random.usize(..grains.len())];
    let zone = if random.bool() { home.clone() } else { Zone::parse(ZONES[random.usize(..ZONES.len())]).unwrap() };
    let offset = [0, 0, 0, 30 * MINUTE, 2 * HOUR, 150 * MINUTE, 2 * DAY + HOUR][random.usize(..7)];
    Calendar {
        every,
        zone,
        offset: if offset < HOUR || every >= Every::Week || (every == Every::Day && offset < DAY) { offset } else { 0 },
    }
}

/// Two sources, the dimension `dim`, and some models.
pub fn tables(random: &mut Rng) -> Vec<Table> {
    use Every::{Day, Hour, Month, Week, Whole};
    let home = Zone::parse(ZONES[random.usize(..ZONES.len())]).unwrap();
    let source = |name: &str, calendar| Table {
        name: name.into(),
        calendar,
        shape: Shape::Source,
        inputs: [0; 2],
        unit: Day,
        constant: 0,
        columns: Columns::default(),
    };
    let mut tables = vec![
        source("a", calendar(random, &home, &[Hour, Day, Day, Day, Day])),
        source("b", calendar(random, &home, &[Day, Day, Week])),
        source("dim", Calendar::new(Whole, home.clone())),
    ];
    for number in 0..random.usize(1..=3) {
        use Shape::*;
        let shape = [
            Filter,
            Group,
            GroupByDate,
            Window,
            Union,
            LeftJoin,
            FullJoin,
            Shift,
            Dimension,
            Rolling,
            All,
            Whole,
            Running,
            Star,
            Star,
            Positional,
            Positional,
            Natural,
            Spine,
            Clock,
        ][random.usize(..20)];
        let takes_dates = matches!(shape, Group | Whole);
        let mut pick = |wanted: &dyn Fn(&Table) -> bool| {
            let choices: Vec<_> = (0..tables.len()).filter(|at| wanted(&tables[*at])).collect();
            choices[random.usize(..choices.len()).max(random.usize(..choices.len()))]
        };
        let partitioned = |table: &Table| !table.calendar.is_whole() && (takes_dates || table.shape != GroupByDate);
        let first = pick(&partitioned);
        let second = match shape {
            Dimension | Natural => pick(&|table| table.calendar.is_whole()),
            Spine => pick(&|table| table.name == "dim"),
            _ => pick(&partitioned),
        };
        let inputs = [first, second];
        let calendar = calendar(
            random,
            &home,
            if shape == Whole { &[Every::Whole] } else { &[Hour, Day, Day, Day, Day, Day, Week, Month] },
        );
        let units: &[Every] = if calendar.every == Hour { &[Hour, Day] } else { &[Hour, Day, Day, Week, Month] };
        tables.push(Table {
            name: format!("m{number}"),
            calendar,
            shape,
            inputs,
            unit: units[random.usize(..units.len())],
            constant: random.i64(2..6),
            columns: Columns::default(),
        });
    }
    tables
}

impl Table {
    pub fn inputs(&self) -> &[usize] {
        match self.shape {
            Shape::Source => &[],
            Shape::Union | Shape::LeftJoin | Shape::FullJoin | Shape::Dimension | Shape::Natural | Shape::Spine => {
                &self.inputs
            }
            _ => &self.inputs[..1],
        }
    }

    pub fn sql(&self, tables: &[Table]) -> String {
        let query = self.query(tables);
        if matches!(self.shape, Shape::Star | Shape::Running) { query } else { self.columns.select(&query) }
    }

    fn query(&self, tables: &[Table]) -> String {
        let ([a, b], n, me) = (self.inputs.map(|input| &tables[input].name), self.constant, &self.name);
        let cut = format!("date_trunc('{}', t)", name_of(self.unit));
        let grouped = |from: &str| format!("(SELECT {cut} AS t, count(*) AS v FROM {from} GROUP BY 1)");
        match self.shape {
            Shape::Source => String::new(),
            Shape::Filter => format!("SELECT t, k, v FROM {a} WHERE v % {n} <> 0"),
            Shape::Group => {
                format!("SELECT CAST({cut} AS timestamptz) AS t, k, sum(v) - {n} AS v FROM {a} GROUP BY 1, 2")
            }
            Shape::GroupByDate => format!("SELECT CAST(t AS date) AS t, k, max(v) + {n} AS v FROM {a} GROUP BY 1, 2"),
            Shape::Window => format!(
                "SELECT t, k, {n} + sum(v) OVER (PARTITION BY cut ORDER BY t) AS v FROM (SELECT *, {cut} AS cut FROM {a})"
            ),
            Shape::Union => format!("SELECT t, k, v FROM {a} UNION ALL SELECT t, k, v + {n} FROM {b}"),
            Shape::LeftJoin => format!(
                "SELECT x.t, x.k, x.v + coalesce(y.v, {n}) AS v FROM {a} x LEFT JOIN {} y ON {} = y.t",
                grouped(b),
                cut.replace(", t)", ", x.t)")
            ),
            Shape::FullJoin => format!(
                "SELECT coalesce(x.t, y.t) AS t, coalesce(x.v, -1) AS k, coalesce(y.v, -{n}) AS v FROM {} x FULL JOIN {} y ON x.t = y.t",
                grouped(a),
                grouped(b)
            ),
            Shape::Shift => format!("SELECT t + INTERVAL '{} hours' AS t, k, v FROM {a}", self.shift() / HOUR),
            Shape::Dimension => format!("SELECT x.t, x.k, x.v + d.v * {n} AS v FROM {a} x JOIN {b} d ON x.k = d.k"),
            Shape::Rolling => {
                format!("SELECT t, k, {n} + sum(v) OVER (ORDER BY t {}) AS v FROM {a}", self.frame().0)
            }
            Shape::All => format!("SELECT t, k, v + {n} * (SELECT count(*) FROM {a}) AS v FROM {a}"),
            Shape::Whole => format!("SELECT count(*) AS t, k, sum(v) - {n} AS v FROM {a} GROUP BY k"),
            Shape::Star => format!("SELECT * FROM {a} WHERE k <> {n} - 2"),
            Shape::Positional => {
                format!("SELECT t, coalesce(p, -1) AS k, coalesce(q, -1) + {n} AS v FROM {a} AS own (t, p, q)")
            }
            Shape::Natural => format!("SELECT t, k, v + {n} AS v FROM {a} NATURAL JOIN (SELECT k, 1 AS x FROM {b})"),
            Shape::Spine => format!(
                "SELECT x.t, x.k, coalesce(y.v, -{n}) AS v FROM (SELECT t - INTERVAL '50 hours' AS t, k FROM {b} \
                 UNION ALL SELECT t + INTERVAL '50 hours', k FROM {b}) x LEFT JOIN {} y ON {} = y.t",
                grouped(a),
                cut.replace(", t)", ", x.t)")
            ),
            Shape::Clock => format!("SELECT t, k, v + {n} * (current_date - DATE '2024-01-01') AS v FROM {a}"),
            Shape::Running => format!(
                "SELECT CAST({{{{ ts }}}} AS timestamptz) AS t, {n} AS k, \
                 (SELECT count(*) FROM {a}) + coalesce((SELECT v FROM {me} ORDER BY t DESC LIMIT 1), 0) AS v"
            ),
        }
    }

    /// A window's frame, and bounds on how far back and ahead it reaches.
    fn frame(&self) -> (&'static str, i64, i64) {
        match self.unit {
            Every::Hour => ("RANGE INTERVAL '30 hours' PRECEDING", 30 * HOUR, 0),
            Every::Day => {
                ("RANGE BETWEEN INTERVAL '1 day' PRECEDING AND INTERVAL '5 hours' FOLLOWING", 28 * HOUR, 5 * HOUR)
            }
            Every::Week => ("DESC RANGE INTERVAL '7 hours' PRECEDING", 0, 7 * HOUR),
            _ => ("RANGE INTERVAL '1 month' PRECEDING", 33 * DAY, 0),
        }
    }

    fn shift(&self) -> i64 {
        (self.constant * 11 - 38) * HOUR
    }

    pub fn entry(&self, tables: &[Table], history: Span) -> String {
        let (name, calendar, input) = (&self.name, &self.calendar, &tables[self.inputs[0]].name);
        let mut keys = vec![format!("timezone = {:?}", calendar.zone.name())];
        if !calendar.is_whole() {
            keys.push(format!(
                "time = 't'\nevery = '{}'\noffset = '{}m'",
                name_of(calendar.every),
                calendar.offset / MINUTE
            ));
        }
        keys.push(match self.shape {
            Shape::Source if calendar.is_whole() => self.columns.keys(),
            Shape::Source => format!("{}\nstart = '{}'\nthrough = '{}'", self.columns.keys(), calendar.zone.show(history.start), calendar.zone.show(history.end - 1)),
            Shape::Filter => "checks = { rows = ['v <> 13'] }".into(),
            Shape::Rolling if self.unit == Every::Hour => format!("reads = {{ {input} = {{ before = '30 hours' }} }}"),
            Shape::All => "reads = 'all'".into(),
            Shape::Running => format!("reads = {{ {input} = 'same', {name} = 'all' }}\ncolumns = {{ t = 'timestamp', k = 'bigint', v = 'bigint' }}"),
            _ => String::new(),
        });
        match self.shape {
            Shape::Source => format!("[sources.{name}]\ntype = 'memory'\nfeed = '{name}'\n{}\n", keys.join("\n")),
            _ => format!("[models.{name}]\nsql = {:?}\n{}\n", self.sql(tables), keys.join("\n")),
        }
    }

    /// A bound, worked out by hand for each shape, on the time of an input that can affect `span`.
    pub fn may_read(&self, input: &Table, span: Span) -> Span {
        let cut = |unit, range: Span| {
            let calendar = Calendar::new(unit, self.calendar.zone.clone());
            Span::new(calendar.span_at(range.start).start, calendar.span_at(range.end - 1).end)
        };
        let range = match self.shape {
            Shape::All | Shape::Whole => return Span::ALL,
            Shape::Group | Shape::Window | Shape::LeftJoin | Shape::FullJoin | Shape::Spine => cut(self.unit, span),
            Shape::GroupByDate => cut(Every::Day, Span::new(span.start - self.calendar.offset % DAY, span.end)),
            Shape::Shift => Span::new(span.start - self.shift(), span.end - self.shift()),
            Shape::Rolling => Span::new(span.start - self.frame().1, span.end + self.frame().2),
            _ => span,
        };
        // A date stands for another day in each zone.
        if input.shape == Shape::GroupByDate { Span::new(range.start - 2 * DAY, range.end + 2 * DAY) } else { range }
    }
}
