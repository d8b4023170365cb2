//! The model card of an edited checkpoint.

/// A card with `notice` at its top. The hub reads front matter only at the very start, so that stays first.
pub(super) fn with_notice(card: &[u8], notice: &str) -> String {
    let card = encoding_rs::UTF_8.decode(card).0;
    let (front, body) = card.split_at(front_matter_length(&card));
    let parts = [front.trim_end(), notice.trim_end(), body.trim_start_matches(['\r', '\n']).trim_end()];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n") + "\n"
}

fn front_matter_length(card: &str) -> usize {
    let (mut length, mut opened) = (0, false);
    for line in card.split_inclusive('\n') {
        length += line.len();
        match (line.trim_end(), opened) {
            ("---", true) => return length,
            ("---", false) => opened = true,
            ("", _) | (_, true) => {}
            (_, false) => break,
        }
    }
    0
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_notice_comes_first_but_for_front_matter() {
        for (card, expected) in [
            ("", "N\n"),
            ("# Model\n\n---\na\n---\n", "N\n\n# Model\n\n---\na\n---\n"),
            ("---\nlicense: mit\n---\n\n# Model\n", "---\nlicense: mit\n---\n\nN\n\n# Model\n"),
            ("\u{feff}---\r\na: b\r\n---\r\n# Model", "---\r\na: b\r\n---\n\nN\n\n# Model\n"),
            ("---\na: b\n---", "---\na: b\n---\n\nN\n"),
            ("---\nnever closed\n", "N\n\n---\nnever closed\n"),
        ] {
            assert_eq!(super::with_notice(card.as_bytes(), "N\n"), expected);
        }
    }
}
