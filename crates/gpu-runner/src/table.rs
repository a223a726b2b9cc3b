//! Aligned columns of plain text.

use std::fmt;

use unicode_width::UnicodeWidthStr;

pub struct Table {
    /// The first is the heading.
    rows: Vec<Vec<String>>,
    is_right_aligned: Vec<bool>,
}

impl Table {
    /// A heading that starts with `>` is for a column of numbers, aligned right.
    pub fn new<'a>(headings: impl IntoIterator<Item = &'a str>) -> Self {
        let split = |text: &str| (text.trim_start_matches('>').to_owned(), text.starts_with('>'));
        let (heading, is_right_aligned) = headings.into_iter().map(split).unzip();
        Self { rows: vec![heading], is_right_aligned }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widest = |column| {
            self.rows
                .iter()
                .filter_map(|row| row.get(column))
                .map(|cell: &String| cell.width())
                .max()
        };
        let widths: Vec<_> = (0..self.is_right_aligned.len()).filter_map(widest).collect();
        let line = |row: &Vec<String>| {
            let cells = row.iter().zip(&widths).zip(&self.is_right_aligned).map(
                |((cell, width), is_right)| {
                    let padding = " ".repeat(width - cell.width());
                    if *is_right { padding + cell } else { format!("{cell}{padding}") }
                },
            );
            gpu_core::join(cells, "  ").trim_end().to_owned()
        };
        f.write_str(&gpu_core::join(self.rows.iter().map(line), "\n"))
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
