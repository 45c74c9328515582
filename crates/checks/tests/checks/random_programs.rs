//! Compares the engine with a plain interpreter that runs one thread at a time, on random programs with nested
//! divergence. That puts lane patterns, masked writes, block layout and register allocation to the test.

use crate::harness::{Run, races, runner};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::Union;
use std::fmt::Write;

const REGISTERS: usize = 5;
const BLOCKS: u32 = 2;

#[derive(Clone, Copy, Debug)]
enum Source {
    Register(usize),
    Constant(u32),
    Thread,
    Block,
}

type Operation = (&'static str, fn(u32, u32) -> u32);
type Relation = (&'static str, fn(u32, u32) -> bool);

/// `D`, `A` and `B` stand for the operands.
const OPERATIONS: &[Operation] = &[
    ("mov.b32 D, A;", |a, _| a),
    ("add.u32 D, A, B;", u32::wrapping_add),
    ("sub.u32 D, A, B;", u32::wrapping_sub),
    ("mul.lo.u32 D, A, B;", u32::wrapping_mul),
    ("and.b32 D, A, B;", |a, b| a & b),
    ("or.b32 D, A, B;", |a, b| a | b),
    ("xor.b32 D, A, B;", |a, b| a ^ b),
    ("shl.b32 D, A, B;", u32::unbounded_shl),
    ("shr.u32 D, A, B;", u32::unbounded_shr),
    ("shr.s32 D, A, B;", |a, b| (a as i32).unbounded_shr(b) as u32),
    ("min.s32 D, A, B;", |a, b| (a as i32).min(b as i32) as u32),
    ("max.u32 D, A, B;", u32::max),
    ("or.b32 %r7, B, 1; div.s32 D, A, %r7;", |a, b| (a as i32).wrapping_div((b | 1) as i32) as u32),
    ("or.b32 %r7, B, 1; rem.u32 D, A, %r7;", |a, b| a % (b | 1)),
    ("mul.wide.s32 %rd0, A, B; shr.s64 %rd0, %rd0, 7; cvt.u32.u64 D, %rd0;", |a, b| {
        ((a as i32 as i64 * b as i32 as i64) >> 7) as u32
    }),
    ("mul.wide.u32 %rd0, A, B; mov.b64 {%r7, D}, %rd0;", |a, b| ((a as u64 * b as u64) >> 32) as u32),
    (
        "cvt.s64.s32 %rd0, A; cvt.u64.u32 %rd1, B; sub.s64 %rd0, %rd0, %rd1; shr.u64 %rd0, %rd0, 20; cvt.u32.u64 D, %rd0;",
        |a, b| ((a as i32 as i64 - b as i64) >> 20) as u32,
    ),
    ("setp.lt.u32 %p1, A, B; selp.b32 D, B, 5, %p1;", |a, b| if a < b { b } else { 5 }),
];

const RELATIONS: &[Relation] = &[
    ("eq.u32", |a, b| a == b),
    ("ne.u32", |a, b| a != b),
    ("lt.u32", |a, b| a < b),
    ("ge.u32", |a, b| a >= b),
    ("le.s32", |a, b| a as i32 <= b as i32),
    ("gt.s32", |a, b| a as i32 > b as i32),
];

#[derive(Clone, Debug)]
enum Statement {
    Assign(usize, usize, [Source; 2]),
    If(usize, [Source; 2], [Vec<Statement>; 2]),
    /// Up to four rounds, as the source's low bits say.
    Loop(Source, Vec<Statement>),
    Break,
}

fn source() -> impl Strategy<Value = Source> {
    const CONSTANTS: &[u32] = &[0, 1, 2, 3, 5, 16, 31, 33, 100, 0xffe0, !0, !31, !99, 0x7fff_ffc0, 1 << 31];
    prop_oneof![
        2 => Just(Source::Thread),
        1 => Just(Source::Block),
        3 => select(CONSTANTS).prop_map(Source::Constant),
        3 => (0..REGISTERS).prop_map(Source::Register),
    ]
}

/// `depth` counts the enclosing branches and loops, and `loops` the latter alone.
fn statements(depth: u32, loops: u32) -> BoxedStrategy<Vec<Statement>> {
    let assign = (0..REGISTERS, 0..OPERATIONS.len(), [source(), source()]);
    let mut choices =
        vec![(8, assign.prop_map(|(to, operation, sources)| Statement::Assign(to, operation, sources)).boxed())];
    if loops > 0 {
        choices.push((1, Just(Statement::Break).boxed()));
    }
    if depth < 3 {
        let arm = statements(depth + 1, loops);
        let branch = (0..RELATIONS.len(), [source(), source()], [arm.clone(), arm]);
        choices.push((3, branch.prop_map(|(relation, sources, arms)| Statement::If(relation, sources, arms)).boxed()));
    }
    if depth < 3 && loops < 2 {
        let repeat = (source(), statements(depth + 1, loops + 1));
        choices.push((1, repeat.prop_map(|(rounds, body)| Statement::Loop(rounds, body)).boxed()));
    }
    vec(Union::new_weighted(choices), 1..=if depth == 0 { 24 } else { 4 }).boxed()
}

fn name(source: Source) -> String {
    match source {
        Source::Register(index) => format!("%r{index}"),
        Source::Constant(value) => value.to_string(),
        Source::Thread => "%t".into(),
        Source::Block => "%b".into(),
    }
}

/// Like a compiler, this puts each `else` far away, in `cold`. `loops` are the labels of the enclosing loops.
fn emit(statements: &[Statement], text: &mut String, cold: &mut String, labels: &mut u32, loops: &[u32]) {
    for statement in statements {
        *labels += 1;
        let label = *labels;
        match statement {
            Statement::Assign(to, operation, [a, b]) => {
                *text += &OPERATIONS[*operation]
                    .0
                    .replace('D', &format!("%r{to}"))
                    .replace('A', &name(*a))
                    .replace('B', &name(*b));
            }
            Statement::If(relation, [a, b], [then, otherwise]) => {
                writeln!(
                    text,
                    "setp.{} %p0, {}, {}; @!%p0 bra else{label};",
                    RELATIONS[*relation].0,
                    name(*a),
                    name(*b)
                )
                .unwrap();
                emit(then, text, cold, labels, loops);
                writeln!(text, "end{label}:").unwrap();
                let mut far = format!("else{label}:");
                emit(otherwise, &mut far, cold, labels, loops);
                writeln!(cold, "{far} bra end{label};").unwrap();
            }
            Statement::Loop(rounds, body) => {
                let counter = format!("%r{}", REGISTERS + loops.len());
                writeln!(text, "and.b32 {counter}, {}, 3; again{label}:", name(*rounds)).unwrap();
                emit(body, text, cold, labels, &[loops, &[label]].concat());
                writeln!(
                    text,
                    "sub.s32 {counter}, {counter}, 1; setp.ge.s32 %p0, {counter}, 0; @%p0 bra again{label}; end{label}:"
                )
                .unwrap();
            }
            Statement::Break => writeln!(text, "bra end{};", loops[loops.len() - 1]).unwrap(),
        }
    }
}

/// False after a `break`.
fn interpret(statements: &[Statement], registers: &mut [u32; REGISTERS], thread: u32, block: u32) -> bool {
    statements.iter().all(|statement| {
        let value = |source: Source| match source {
            Source::Register(index) => registers[index],
            Source::Constant(value) => value,
            Source::Thread => thread,
            Source::Block => block,
        };
        match statement {
            Statement::Assign(to, operation, [a, b]) => registers[*to] = OPERATIONS[*operation].1(value(*a), value(*b)),
            Statement::If(relation, [a, b], arms) => {
                return interpret(
                    &arms[usize::from(!RELATIONS[*relation].1(value(*a), value(*b)))],
                    registers,
                    thread,
                    block,
                );
            }
            Statement::Loop(rounds, body) => {
                _ = (0..=value(*rounds) & 3).all(|_| interpret(body, registers, thread, block))
            }
            Statement::Break => return false,
        }
        true
    })
}

#[test]
fn groups_compute_what_single_threads_would() {
    let cases = (statements(0, 0), select(&[1, 20, 64, 100, 300]), 0..3u64);
    let outcome = runner(400).run(&cases, |(statements, threads, seed)| {
        let (mut text, mut cold) = (String::new(), String::new());
        for index in 0..REGISTERS {
            write!(text, "mov.b32 %r{index}, 0;").unwrap();
        }
        emit(&statements, &mut text, &mut cold, &mut 0, &[]);
        write!(text, "mad.lo.u32 %r7, %b, {threads}, %t; mad.wide.u32 %rd0, %r7, {}, %data;", 4 * REGISTERS).unwrap();
        for index in 0..REGISTERS {
            write!(text, "st.global.u32 [%rd0+{}], %r{index};", 4 * index).unwrap();
        }
        let (outcome, data) = Run { seed, ..Run::new(BLOCKS, threads) }.check(&format!("{text} ret; {cold}"));
        prop_assert!(races(&outcome).is_empty());
        for index in 0..BLOCKS * threads {
            let (mut expected, mut actual) = ([0; REGISTERS], [0; 4 * REGISTERS]);
            interpret(&statements, &mut expected, index % threads, index / threads);
            data.read(u64::from(index) * actual.len() as u64, &mut actual);
            let expected = expected.map(u32::to_le_bytes);
            prop_assert_eq!(actual, expected.as_flattened(), "thread {}:\n{}\n{}", index, text, cold);
        }
        Ok(())
    });
    outcome.unwrap();
}
