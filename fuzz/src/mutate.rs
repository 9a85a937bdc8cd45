//! Changes to JSON that leave it JSON, so that most inputs get past the parser.

use fastrand::Rng;
use serde_json::{Value, json};

/// Changes one value of the text, or returns None if it is not JSON.
pub fn json(text: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let mut whole: Value = serde_json::from_slice(text).ok()?;
    let other = pick(&mut whole, random).clone();
    let chosen = pick(&mut whole, random);
    match (&mut *chosen, random.u8(..8)) {
        (_, 0) => *chosen = other,
        (Value::Bool(flag), _) => *flag = !*flag,
        (Value::Array(items), 1..4) if !items.is_empty() => items.push(items[random.usize(..items.len())].clone()),
        (Value::Array(items), _) => drop(items.pop()),
        (Value::Object(fields), _) if !fields.is_empty() => {
            let key = fields.keys().nth(random.usize(..fields.len()))?.clone();
            fields.remove(&key);
        }
        (Value::String(_), _) => *chosen = random.choice(WORDS.split_whitespace().collect::<Vec<_>>())?.into(),
        (_, 1..5) => *chosen = random.u64(..10).into(),
        (_, 5) => *chosen = random.u64(..300).into(),
        (_, 6) => *chosen = (1u64 << random.u32(..64)).wrapping_add_signed(random.i64(-1..2)).into(),
        _ => *chosen = random.choice([json!(-1), json!(0.5), json!(1e300), json!(u64::MAX), json!(null)])?,
    }
    serde_json::to_vec(&whole).ok()
}

const WORDS: &str = "host ipu1 ipu2 ipu21 fwd input_grad weight_grad channels_first channels_last float half quarter \
                     bfloat16 float64 int8 float8_e4m3fn avx2 plain neon direct";

/// Any value within this one, most often a leaf.
fn pick<'a>(value: &'a mut Value, random: &mut Rng) -> &'a mut Value {
    let children = value.as_array().map(Vec::len).or(value.as_object().map(|fields| fields.len())).unwrap_or(0);
    if children == 0 || random.u8(..12) == 0 {
        return value;
    }
    let at = random.usize(..children);
    match value {
        Value::Object(fields) => pick(fields.values_mut().nth(at).expect("it was counted"), random),
        array => pick(&mut array[at], random),
    }
}
