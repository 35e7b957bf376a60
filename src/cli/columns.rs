//! Lays out rows of text in aligned columns, for the commands and the load generator.

use super::output;
use comfy_table::{CellAlignment, ColumnConstraint, Table, Width, presets};

/// The spaces between two columns.
const GAP: u16 = 2;

pub struct Column {
    pub is_right_aligned: bool,
    pub min_width: u16,
}

/// Returns one line for each row. Cells are escaped, since they may hold users' text.
pub fn align(rows: &[Vec<String>], columns: impl IntoIterator<Item = Column>) -> Vec<String> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.iter().map(|row| row.iter().map(|cell| output::escaped(cell))));
    for (column, Column { is_right_aligned, min_width }) in table.column_iter_mut().zip(columns) {
        column.set_padding((0, GAP));
        column.set_constraint(ColumnConstraint::LowerBoundary(Width::Fixed(min_width + GAP)));
        if is_right_aligned {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.lines().map(|line| line.trim_end().to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_and_control_characters_keep_the_columns_aligned() {
        let rows = [["订单", "1"], ["a\nb c", "22"]].map(|row| row.map(String::from).to_vec());
        let columns = [
            Column { is_right_aligned: false, min_width: 0 },
            Column { is_right_aligned: true, min_width: 3 },
        ];
        assert_eq!(align(&rows, columns), ["订单      1", r"a\nb c   22"]);
    }
}
