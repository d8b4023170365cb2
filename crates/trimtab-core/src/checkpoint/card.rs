//! The model card of an edited checkpoint.

/// Every notice has these words, by which later edits know to carry it on.
const MARK: &str = "edited with trimtab";

/// The paragraphs of a card that are notices of earlier edits.
pub(super) fn notices(card: &str) -> String {
    let card = card.replace("\r\n", "\n");
    card.split("\n\n").filter(|paragraph| paragraph.contains(MARK)).collect::<Vec<_>>().join("\n\n")
}

/// A card with `notice` at its top. The hub reads front matter only at the very start, so that stays first.
pub(super) fn with_notice(card: &str, notice: Option<&str>) -> String {
    let notice = match notice.map(str::trim_end) {
        Some(notice) if !notice.contains(MARK) => format!("{notice}\n<!-- {MARK} -->"),
        notice => notice.unwrap_or_default().into(),
    };
    let (front, body) = card.split_at(front_matter_length(card));
    let parts = [front.trim_end(), &notice, body.trim_start_matches(['\r', '\n']).trim_end()];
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
            ("---\r\na: b\r\n---\r\n# Model", "---\r\na: b\r\n---\n\nN\n\n# Model\n"),
            ("---\na: b\n---", "---\na: b\n---\n\nN\n"),
            ("---\nnever closed\n", "N\n\n---\nnever closed\n"),
        ] {
            let written = super::with_notice(card, Some("N\n"));
            assert_eq!(written, expected.replace('N', "N\n<!-- edited with trimtab -->"));
            assert_eq!(super::notices(&written).trim_end(), "N\n<!-- edited with trimtab -->");
        }
    }
}
