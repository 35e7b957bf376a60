//! One page of a long list, so that the browser never gets all of it.

use super::reply::Failure;
use super::request::Query;
use serde::Serialize;

const ROWS_PER_PAGE: usize = 50;

/// A column's name, and its value in a row.
pub(super) type Column<T> = (&'static str, fn(&T) -> f64);

/// The parameters `q`, `sort` and `page`.
pub(super) struct Listing<T> {
    text: String,
    /// `None` sorts by name alone.
    largest_first: Option<fn(&T) -> f64>,
    page: usize,
}

#[derive(Serialize)]
pub(super) struct Page<T> {
    total: usize,
    /// How many rows come before these.
    start: usize,
    per_page: usize,
    rows: Vec<T>,
}

impl<T> Listing<T> {
    pub fn of(query: &Query, columns: &[Column<T>]) -> Result<Self, Failure> {
        let find = |name: &str| {
            columns
                .iter()
                .find(|column| column.0 == name)
                .map(|column| column.1)
                .ok_or_else(|| Failure::bad_request(format!("there is no column {name:.32}")))
        };
        Ok(Self {
            text: query.get("q").unwrap_or("").trim().to_ascii_lowercase(),
            largest_first: query.get("sort").filter(|&it| it != "name").map(find).transpose()?,
            page: query.number("page")?.unwrap_or(0),
        })
    }

    /// A page past the end gives the last one.
    pub fn page(&self, mut rows: Vec<T>, name: fn(&T) -> &str) -> Page<T> {
        rows.retain(|row| name(row).to_ascii_lowercase().contains(&self.text));
        let value = self.largest_first.unwrap_or(|_| 0.0);
        // The topics that the broker makes for groups begin with `%`, and go last.
        let is_derived = |row: &T| name(row).starts_with('%');
        rows.sort_unstable_by(|one, other| {
            let by_name = || (is_derived(one), name(one)).cmp(&(is_derived(other), name(other)));
            value(other).total_cmp(&value(one)).then_with(by_name)
        });
        let total = rows.len();
        let start = self.page.min(total.saturating_sub(1) / ROWS_PER_PAGE) * ROWS_PER_PAGE;
        let rows = rows.into_iter().skip(start).take(ROWS_PER_PAGE).collect();
        Page { total, start, per_page: ROWS_PER_PAGE, rows }
    }
}
