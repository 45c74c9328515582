//! What tells the virtual GPUs of a run apart, and which of them a process sees.

/// A virtual GPU, by the index that NVML gives it. CUDA numbers only the visible ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Card(pub u32);

pub const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

impl Card {
    pub fn uuid(self) -> [u8; 16] {
        (u128::from_be_bytes(*b"warpgrind\0\0\0\0\0\0\0") + u128::from(self.0)).to_be_bytes()
    }

    pub fn uuid_text(self) -> String {
        let hex = format!("{:032x}", u128::from_be_bytes(self.uuid()));
        format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
    }

    pub fn bus(self) -> u32 {
        self.0 + 1
    }

    pub fn bus_id(self) -> String {
        format!("0000:{:02X}:00.0", self.bus())
    }

    /// The domain and the function may be left out.
    pub fn has_bus_id(self, text: &str) -> bool {
        let fields = text.strip_suffix(".0").unwrap_or(text).rsplit(':').map(|it| u32::from_str_radix(it, 16).ok());
        match fields.collect::<Vec<_>>()[..] {
            [Some(0), bus] | [Some(0), bus, Some(0)] => bus == Some(self.bus()),
            _ => false,
        }
    }
}

/// The cards that a value of [`VISIBLE_DEVICES`] lists by index or by the start of a UUID. The list ends at the first
/// item that names none, and a repeat voids it.
pub fn visible_cards(count: u32, list: Option<&str>) -> Vec<Card> {
    let all = || (0..count).map(Card);
    let Some(list) = list else { return all().collect() };
    let named = |item: &str| {
        let is_named = |card: &Card| match item.parse() {
            Ok(index) => card.0 == index,
            Err(_) => item.starts_with("GPU-") && card.uuid_text().starts_with(item),
        };
        if let [card] = all().filter(is_named).collect::<Vec<_>>()[..] { Some(card) } else { None }
    };
    let cards: Vec<Card> = list.split(',').map(str::trim).map_while(named).collect();
    let has_repeat = cards.iter().enumerate().any(|(index, card)| cards[..index].contains(card));
    if has_repeat { Vec::new() } else { cards }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_ends_at_its_first_invalid_item() {
        let visible = |list| visible_cards(3, list).iter().map(|card| card.0).collect::<Vec<_>>();
        assert_eq!(visible(None), [0, 1, 2]);
        assert_eq!(visible(Some("0,2,-1,1")), [0, 2]);
        assert_eq!(visible(Some("2, 1")), [2, 1]);
        let uuid = Card(1).uuid_text();
        assert_eq!(visible(Some(&uuid)), [1]);
        for list in ["", "3", "1,1", "GPU-7761", "none"] {
            assert_eq!(visible(Some(list)), [0; 0], "{list}");
        }
    }
}
