use apache_avro::schema_compatibility::{Compatibility, SchemaCompatibility};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

fn avro(definition: &Value) -> Schema {
    Schema { r#type: 4, definition: definition.to_string().into(), ..Default::default() }
}

fn record(name: &str, fields: impl IntoIterator<Item = Value>) -> Value {
    json!({"type": "record", "name": name, "fields": Vec::from_iter(fields)})
}

fn field(name: impl ToString, kind: Value) -> Value {
    json!({"name": name.to_string(), "type": kind})
}

fn with_default(name: impl ToString, kind: Value, default: Value) -> Value {
    json!({"name": name.to_string(), "type": kind, "default": default})
}

fn may_follow(rule: Rule, latest: Option<&Value>, new: &Value) -> Result<()> {
    check(rule, &avro(latest.unwrap_or(new)), &avro(new))
}

fn check(rule: Rule, earlier: &Schema, new: &Schema) -> Result<()> {
    let mut checks = vec![Check::IsValid(new.clone())];
    checks.extend(Check::all_for(rule, earlier, new)?);
    checks.iter().try_for_each(|check| check.cost().and_then(|_| check.run()))
}

#[test]
fn a_field_may_be_added_only_with_a_default_and_may_not_change_type() {
    let a = field("a", json!(["null", "int"]));
    let old = record("R", [a.clone()]);
    for (fields, refusal) in [
        (vec![a.clone(), with_default("b", json!("int"), json!(0))], None),
        (vec![a.clone(), field("b", json!("int"))], Some("field b: the writer lacks it")),
        (vec![a.clone(), with_default("b", json!("int"), json!("x"))], Some("default")),
        (vec![field("a", json!(["null", "string"]))], Some("field a: some values of a union")),
    ] {
        let outcome = may_follow(Rule::Backward, Some(&old), &record("Renamed", fields));
        match (outcome, refusal) {
            (Err(error), Some(cause)) => assert!(error.to_string().contains(cause), "{error}"),
            (outcome, _) => assert_eq!((outcome, refusal), (Ok(()), None)),
        }
    }
    let required = record("R", [field("a", json!("int"))]);
    let allowed = [Rule::Full, Rule::Backward, Rule::Forward]
        .map(|rule| may_follow(rule, Some(&old), &required).is_ok());
    assert_eq!(allowed, [false, false, true]);
    let (writer, other_type) = (avro(&old), Schema { r#type: 2, ..avro(&old) });
    assert!(Check::CanRead { writer, reader: other_type }.run().is_err());
    assert!(Check::IsValid(Schema { definition: "not json".into(), ..avro(&old) }).run().is_err());
}

#[test]
fn a_fingerprint_ignores_only_layout() {
    let of = |r#type, text: &str| {
        rules::fingerprint(&Schema { r#type, definition: text.into(), ..Default::default() })
    };
    assert_eq!(of(4, r#"{"a": 1, "b": {"c": 2, "d": 3}}"#), of(4, r#"{"b":{"d":3,"c":2},"a":1}"#));
    assert_eq!(of(1, "a primitive"), of(1, "has no definition"));
    assert_eq!(
        of(4, r#"{"doc": "x", "type": "array", "items": {"type": "int"}}"#),
        of(4, r#"{"type": "array", "items": "int"}"#)
    );
    assert_ne!(of(4, r#"{"default": {"doc": 1}}"#), of(4, r#"{"default": {"doc": 2}}"#));
    assert_ne!(of(4, "[1, 2]"), of(4, "[2, 1]"));
    assert_ne!(of(4, "{}"), of(2, "{}"));
    assert_ne!(of(15, "not json"), of(15, "nor this"));
}

#[test]
fn what_pulsar_takes_and_the_library_would_not_is_valid() {
    let kind = json!({"type": "enum", "name": "a.Outer$Kind", "symbols": ["$X", "Größe"]});
    let mut definition = record(
        "Outer$Inner",
        [field("this$0", kind), with_default("s", json!("string"), Value::Null)],
    );
    definition["namespace"] = "com.example.Outer$".into();
    assert_eq!(may_follow(Rule::Full, None, &definition), Ok(()));
    assert!(may_follow(Rule::Full, None, &record("1st", [])).is_err());
}

fn key_value(key: &str, value: &Value) -> Schema {
    let given =
        geminga_proto::v1::Schema::new("KEY_VALUE", json!({"key": "", "value": value}).to_string())
            .with_property("key.schema.type", key)
            .with_property("value.schema.type", "AVRO");
    let schema = forms::from_text("t", given.clone()).unwrap();
    assert_eq!(forms::to_text(schema.clone()), given);
    schema
}

#[test]
fn each_half_of_a_key_value_schema_evolves_by_its_own_type() {
    let a = field("a", json!("int"));
    let old = key_value("INT32", &record("R", [a.clone()]));
    for (key, fields, refusal) in [
        ("INT32", vec![a.clone(), with_default("b", json!("int"), json!(0))], ""),
        (
            "INT32",
            vec![field("a", json!("string"))],
            "in the value: the schema is not accepted: field a",
        ),
        ("INT64", vec![a.clone()], "in the key: the schema is not accepted: INT64 cannot read"),
    ] {
        let new = key_value(key, &record("R", fields));
        assert_ne!(rules::fingerprint(&new), rules::fingerprint(&old));
        let cause =
            check(Rule::Full, &old, &new).err().map(|it| it.to_string()).unwrap_or_default();
        assert!(cause.starts_with(refusal) && cause.is_empty() == refusal.is_empty(), "{cause}");
    }
    let cut_short = Schema { definition: old.definition[..9].into(), ..old.clone() };
    assert!(check(Rule::Full, &old, &cut_short).unwrap_err().to_string().contains("cut short"));
}

#[test]
fn a_native_protobuf_schema_may_change_all_but_its_root_message() {
    let native = |root: &str, descriptors: &str| Schema {
        r#type: 20,
        ..avro(&json!({"rootMessageTypeName": root, "fileDescriptorSet": descriptors}))
    };
    assert_eq!(check(Rule::Full, &native("a.M", "old"), &native("a.M", "new")), Ok(()));
    let error = check(Rule::Backward, &native("a.M", "old"), &native("a.N", "old")).unwrap_err();
    assert!(error.to_string().contains("the root message a.N is not a.M"), "{error}");
}

/// Records side by side, each of which has the fields that `fields` makes of the one before.
fn chain(length: usize, fields: impl Fn(Value) -> Vec<Value>) -> Vec<Value> {
    let link = |number| match number {
        0 => record("R0", []),
        _ => record(&format!("R{number}"), fields(json!(format!("R{}", number - 1)))),
    };
    (0..length).map(|number| field(format!("f{number}"), link(number))).collect()
}

#[test]
fn what_would_take_the_library_too_long_never_reaches_it() {
    let twice = |wrap: fn(Value) -> (Value, Value)| {
        let fields = |before: Value| {
            let (kind, default) = wrap(before);
            Vec::from(["a", "b"].map(|name| with_default(name, kind.clone(), default.clone())))
        };
        record("Top", chain(40, fields))
    };
    let many = |count| (0..count).map(|it| field(format!("f{it}"), json!("int")));
    let mut aliased = record("Top", many(3000));
    aliased["aliases"] = (0..10_000).map(|it| format!("a{it}")).collect();
    let mut long_named = record("Top", chain(1000, |_| Vec::new()));
    long_named["namespace"] = "n".repeat(100_000).into();
    let nest =
        |(kind, value), _| (json!(["null", {"type": "array", "items": kind}]), json!([value]));
    let (unions, nested_value) = (0..40).fold((json!("int"), json!(1)), nest);
    let mut bad_default = chain(2500, |before| vec![field("a", before)]);
    bad_default.push(with_default("last", json!("R2499"), json!(1)));
    let decimal = json!({"type": "bytes", "logicalType": "decimal", "precision": 999_999});

    for (name, definition) in [
        ("records", twice(|it| (it, json!({})))),
        ("unions", twice(|it| (json!([it, "null"]), json!({})))),
        ("arrays", twice(|it| (json!({"type": "array", "items": it}), json!([{}])))),
        ("maps", twice(|it| (json!({"type": "map", "values": it}), json!({"k": {}})))),
        ("wrapped", twice(|it| (json!({"type": {"type": it}}), json!({})))),
        ("deep", record("Top", chain(1000, |it| vec![with_default("a", it, json!({}))]))),
        ("retried", record("Top", [with_default("a", unions, nested_value)])),
        ("explained", record("Top", bad_default)),
        ("digits", record("Top", [with_default("a", decimal, "1".repeat(200_000).into())])),
    ] {
        check_size(&avro(&definition)).unwrap();
        // With their defaults, each of these would take the library hours or gigabytes.
        assert_eq!(may_follow(Rule::Full, None, &definition), Ok(()), "{name}");
    }
    for (name, definition) in [("aliases", aliased), ("namespace", long_named)] {
        check_size(&avro(&definition)).unwrap();
        let error = may_follow(Rule::Full, None, &definition).expect_err(name);
        assert!(error.to_string().contains("too long to check"), "{name}: {error}");
    }
}

#[test]
fn large_schemas_of_the_usual_kinds_may_evolve() {
    let optional =
        |number| with_default(format!("f{number}"), json!(["null", "string"]), Value::Null);
    let flat = |count| record("Top", (0..count).map(optional));
    let nested = |count| {
        (0..10).fold(json!("int"), |inner, level| {
            let inner = with_default("inner", json!(["null", inner]), Value::Null);
            record(&format!("L{level}"), (0..count / 10).map(optional).chain([inner]))
        })
    };
    let symbols = |count| {
        let symbols: Vec<_> = (0..5 * count).map(|it| format!("S{it}")).collect();
        let kind = json!({"type": "enum", "name": "E", "symbols": symbols});
        record("Top", [with_default("e", kind, json!("S1"))])
    };
    let tree = |count| {
        let children =
            with_default("children", json!({"type": "array", "items": "Top"}), json!([]));
        record("Top", (0..count).map(optional).chain([children]))
    };
    let lists = |count: usize| {
        let kind = json!({"type": "array", "items": "string"});
        record(
            "Top",
            (1000..count).map(|it| with_default(format!("f{it}"), kind.clone(), json!([]))),
        )
    };
    let makers: [&dyn Fn(usize) -> Value; 5] = [&flat, &nested, &symbols, &tree, &lists];
    for make in makers {
        check_size(&avro(&make(4000))).unwrap();
        assert_eq!(may_follow(Rule::Backward, Some(&make(3990)), &make(4000)), Ok(()));
    }
}

#[test]
fn a_comparison_of_huge_unions_is_given_up() {
    let union = Value::from_iter((0..2000).map(|it| record(&format!("R{it}"), [])));
    let error = may_follow(Rule::Full, Some(&union), &union).unwrap_err();
    assert!(error.to_string().contains("too long to compare"), "{error}");
}

fn any_type() -> impl Strategy<Value = Value> {
    let fixed = |logical: &str| json!({"type": "fixed", "name": "F", "size": 16, "logicalType": logical, "precision": 4});
    let mut simple = Vec::from(["null", "int", "long", "string", "bytes", "A"].map(Value::from));
    simple.extend(["uuid", "decimal", "none"].map(fixed));
    simple.extend([
        json!({"type": "string", "logicalType": "uuid"}),
        json!({"type": "bytes", "logicalType": "decimal", "precision": 4}),
        json!({"type": "enum", "name": "E", "symbols": ["X"]}),
        json!({"type": "enum", "name": "E", "symbols": ["X", "Y"]}),
        json!({"type": "enum", "name": "E", "symbols": ["Y"], "default": "Y"}),
    ]);
    prop::sample::select(simple).prop_recursive(2, 6, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 1..4).prop_map(Value::from),
            inner.clone().prop_map(|it| json!({"type": "array", "items": it})),
            inner.clone().prop_map(|it| json!({"type": "map", "values": it})),
            inner.clone().prop_map(|it| record("B", [field("x", it)])),
            inner.prop_map(|it| record("B", [json!({"name": "y", "aliases": ["x"], "type": it})])),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, cases: 8, ..Default::default() })]

    #[test]
    fn what_is_readable_is_what_the_library_says(types in prop::collection::vec(any_type(), 50)) {
        let parse = |it| apache_avro::Schema::parse_str(&record("A", [field("a", it)]).to_string()).ok();
        let schemas: Vec<_> = types.into_iter().filter_map(parse).collect();
        prop_assert!(schemas.len() > 10);
        for (writer, reader) in schemas.iter().flat_map(|a| schemas.iter().map(move |b| (a, b))) {
            let expected = matches!(SchemaCompatibility::can_read(writer, reader), Ok(Compatibility::Full));
            prop_assert_eq!(readability::check(writer, reader).is_ok(), expected, "{:?} {:?}", writer, reader);
        }
    }
}
