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
        ][random.usize(..13)];
        let takes_dates = matches!(shape, Group | Whole);
        let mut pick = |wanted: &dyn Fn(&Table) -> bool| {
            let choices: Vec<_> = (0..tables.len()).filter(|at| wanted(&tables[*at])).collect();
            choices[random.usize(..choices.len()).max(random.usize(..choices.len()))]
        };
        let partitioned = |table: &Table| !table.calendar.is_whole() && (takes_dates || table.shape != GroupByDate);
        let inputs = [
            pick(&partitioned),
            if shape == Dimension { pick(&|table| table.calendar.is_whole()) } else { pick(&partitioned) },
        ];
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
        });
    }
    tables
}

impl Table {
    pub fn inputs(&self) -> &[usize] {
        match self.shape {
            Shape::Source => &[],
            Shape::Union | Shape::LeftJoin | Shape::FullJoin | Shape::Dimension => &self.inputs,
            _ => &self.inputs[..1],
        }
    }

    pub fn sql(&self, tables: &[Table]) -> String {
        let ([a, b], n, me) = (self.inputs.map(|input| &tables[input].name), self.constant, &self.name);
        let cut = format!("date_trunc('{}', t)", name_of(self.unit));
        let grouped = |from: &str| format!("(SELECT {cut} AS t, count(*) AS v FROM {from} GROUP BY 1)");
        match self.shape {
            Shape::Source => String::new(),
            Shape::Filter => format!("SELECT t, k, v FROM {a} WHERE v % {n} <> 0"),
            Shape::Group => {
                format!("SELECT CAST({cut} AS timestamp) AS t, k, sum(v) / {n} AS v FROM {a} GROUP BY 1, 2")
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
                format!("SELECT t, k, {n} + sum(v) OVER (ORDER BY t RANGE INTERVAL '30 hours' PRECEDING) AS v FROM {a}")
            }
            Shape::All => format!("SELECT t, k, v + {n} * (SELECT count(*) FROM {a}) AS v FROM {a}"),
            Shape::Whole => format!("SELECT count(*) AS t, k, sum(v) / {n} AS v FROM {a} GROUP BY k"),
            Shape::Running => format!(
                "SELECT CAST({{{{ ts }}}} AS timestamp) AS t, {n} AS k, \
                 (SELECT count(*) FROM {a}) + coalesce((SELECT v FROM {me} ORDER BY t DESC LIMIT 1), 0) AS v"
            ),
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
            Shape::Source if calendar.is_whole() => String::new(),
            Shape::Source => format!("start = '{}'\nthrough = '{}'", calendar.zone.show(history.start), calendar.zone.show(history.end - 1)),
            Shape::Filter => "checks = { rows = ['v <> 13'] }".into(),
            Shape::Rolling => format!("reads = {{ {input} = {{ before = '30 hours' }} }}"),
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
            Shape::Group | Shape::Window | Shape::LeftJoin | Shape::FullJoin => cut(self.unit, span),
            Shape::GroupByDate => cut(Every::Day, Span::new(span.start - self.calendar.offset % DAY, span.end)),
            Shape::Shift => Span::new(span.start - self.shift(), span.end - self.shift()),
            Shape::Rolling => Span::new(span.start - 30 * HOUR, span.end),
            _ => span,
        };
        // A date stands for another day in each zone.
        if input.shape == Shape::GroupByDate { Span::new(range.start - 2 * DAY, range.end + 2 * DAY) } else { range }
    }
}
