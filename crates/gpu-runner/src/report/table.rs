//! Aligned columns of plain text.

use comfy_table::{CellAlignment, presets};

#[derive(derive_more::Display)]
#[display("{}", _0.trim_fmt())]
pub struct Table(comfy_table::Table);

impl Table {
    /// A heading that starts with `>` is for a column of numbers, aligned right.
    pub fn new<'a>(headings: impl IntoIterator<Item = &'a str>) -> Self {
        let headings = Vec::from_iter(headings);
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        table.set_header(headings.iter().map(|heading| heading.trim_start_matches('>')));
        for (column, heading) in table.column_iter_mut().zip(headings) {
            column.set_padding((0, 2));
            if heading.starts_with('>') {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        Self(table)
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.0.add_row(Vec::from_iter(cells));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_align_by_the_width_on_screen() {
        let mut table = Table::new(["name", ">size", "note"]);
        table.row(["核心".into(), "7".into(), String::new()]);
        table.row(["softmax".into(), "12000".into(), "x".into()]);
        assert_eq!(table.to_string(), "name      size  note\n核心         7\nsoftmax  12000  x");
    }
}
