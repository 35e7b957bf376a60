//! Recursive descent, from the loosest operator to the tightest: OR, AND, equality, the other
//! comparisons, then signs and NOT.

use super::tokens::{self, Token};
use super::{Fault, Node, Number, Search, Sql};
use crate::model::limits;
use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

type Parsed<T = Node> = Result<T, Fault>;

struct Parser<'a> {
    /// In reverse, so that the next is the last. `End` is never taken.
    tokens: Vec<(usize, Token<'a>)>,
    names: BTreeMap<String, usize>,
    depth: usize,
    comparisons: usize,
}

pub(super) fn parse(text: &str) -> Parsed<Sql> {
    let mut tokens = tokens::split(text)?;
    tokens.reverse();
    let mut parser = Parser { tokens, names: BTreeMap::new(), depth: 0, comparisons: 0 };
    let at = parser.at();
    let node = parser.or()?;
    if *parser.peek() != Token::End {
        return parser.expected("an operator or the end");
    }
    Ok(Sql { text: text.trim().into(), condition: as_condition(at, node)?, names: parser.names })
}

fn as_condition(at: usize, node: Node) -> Parsed {
    match node {
        Node::Number(_) | Node::Text(_) | Node::Negate => {
            Err(Fault(at, "expected a condition, found a value".into()))
        }
        condition => Ok(condition),
    }
}

fn as_number(at: usize, node: Node) -> Parsed {
    match node {
        Node::Number(_) | Node::Property(_) | Node::Negate => Ok(node),
        Node::Not(_) => Err(Fault(at, "NOT needs parentheses around a comparison".into())),
        _ => Err(Fault(at, "only numbers and properties can be greater or less".into())),
    }
}

fn negated_if(is_negated: bool, node: Node) -> Node {
    if is_negated { Node::Not(node.into()) } else { node }
}

impl<'a> Parser<'a> {
    fn at(&self) -> usize {
        self.tokens.last().map_or(0, |next| next.0)
    }

    fn peek(&self) -> &Token<'a> {
        self.tokens.last().map_or(&Token::End, |next| &next.1)
    }

    fn take(&mut self, fixed: &'static str) -> bool {
        self.tokens.pop_if(|next| next.1 == Token::Fixed(fixed)).is_some()
    }

    fn require(&mut self, fixed: &'static str) -> Parsed<()> {
        if self.take(fixed) { Ok(()) } else { self.expected(&format!("{fixed:?}")) }
    }

    fn expected<T>(&self, what: &str) -> Parsed<T> {
        let found = match self.peek() {
            Token::Fixed(fixed) => format!("{fixed:?}"),
            Token::Name(name) => format!("the name {name:.64}"),
            Token::Text(_) => "a quoted text".into(),
            Token::Number(_) => "a number".into(),
            Token::End => "the end".into(),
        };
        Err(Fault(self.at(), format!("expected {what}, found {found}")))
    }

    /// Bounds the work for one message, and the depth of a chain such as `a = b = c`.
    fn count_comparison(&mut self, at: usize) -> Parsed<()> {
        self.comparisons += 1;
        match limits::FILTER_COMPARISONS {
            limit if self.comparisons > limit => {
                Err(Fault(at, format!("a filter has at most {limit} comparisons")))
            }
            _ => Ok(()),
        }
    }

    fn nested(&mut self, at: usize, inner: fn(&mut Self) -> Parsed) -> Parsed {
        if self.depth == limits::FILTER_DEPTH {
            return Err(Fault(at, format!("a filter nests at most {} deep", self.depth)));
        }
        self.depth += 1;
        let node = inner(self);
        self.depth -= 1;
        node
    }

    fn or(&mut self) -> Parsed {
        self.joined("OR", Self::and, Node::Or)
    }

    fn and(&mut self) -> Parsed {
        self.joined("AND", Self::equality, Node::And)
    }

    fn joined(
        &mut self,
        word: &'static str,
        part: fn(&mut Self) -> Parsed,
        join: fn(Vec<Node>) -> Node,
    ) -> Parsed {
        let (at, first) = (self.at(), part(self)?);
        if *self.peek() != Token::Fixed(word) {
            return Ok(first);
        }
        let mut parts = vec![as_condition(at, first)?];
        while self.take(word) {
            parts.push(as_condition(self.at(), part(self)?)?);
        }
        Ok(join(parts))
    }

    fn equality(&mut self) -> Parsed {
        let mut left = self.comparison()?;
        loop {
            let at = self.at();
            left = if self.take("IS") {
                let is_negated = self.take("NOT");
                self.require("NULL")?;
                negated_if(is_negated, Node::IsNull(left.into()))
            } else if let Some(sign) = ["=", "<>"].into_iter().find(|sign| self.take(sign)) {
                let sides = [left, self.comparison()?];
                if sides.iter().any(|side| matches!(side, Node::Null)) {
                    return Err(Fault(at, "test for NULL with IS NULL or IS NOT NULL".into()));
                }
                negated_if(sign == "<>", Node::Equal(sides.into()))
            } else {
                return Ok(left);
            };
            self.count_comparison(at)?;
        }
    }

    fn comparison(&mut self) -> Parsed {
        let (start, mut left) = (self.at(), self.unary()?);
        loop {
            let (at, is_negated) = (self.at(), self.take("NOT"));
            left = match *self.peek() {
                Token::Fixed("BETWEEN") => negated_if(is_negated, self.between(start, left)?),
                Token::Fixed("IN") => negated_if(is_negated, self.list(start, &left)?),
                Token::Fixed("CONTAINS") => self.search(left, Search::Contains, is_negated)?,
                Token::Fixed("STARTSWITH") => self.search(left, Search::StartsWith, is_negated)?,
                Token::Fixed("ENDSWITH") => self.search(left, Search::EndsWith, is_negated)?,
                _ if is_negated => {
                    return self.expected("BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH");
                }
                Token::Fixed(">") => self.compare(start, left, Ordering::is_gt)?,
                Token::Fixed(">=") => self.compare(start, left, Ordering::is_ge)?,
                Token::Fixed("<") => self.compare(start, left, Ordering::is_lt)?,
                Token::Fixed("<=") => self.compare(start, left, Ordering::is_le)?,
                _ => return Ok(left),
            };
            self.count_comparison(at)?;
        }
    }

    fn number(&mut self) -> Parsed {
        as_number(self.at(), self.unary()?)
    }

    fn text(&mut self) -> Parsed<String> {
        match self.tokens.pop_if(|next| matches!(next.1, Token::Text(_))) {
            Some((_, Token::Text(text))) => Ok(text),
            _ => self.expected("a quoted text"),
        }
    }

    // The next four start at their operator.

    fn compare(&mut self, start: usize, left: Node, holds: fn(Ordering) -> bool) -> Parsed {
        self.tokens.pop();
        Ok(Node::Compare([as_number(start, left)?, self.number()?].into(), holds))
    }

    fn between(&mut self, start: usize, value: Node) -> Parsed {
        self.tokens.pop();
        let (value, at, low) = (as_number(start, value)?, self.at(), self.number()?);
        self.require("AND")?;
        match (low, self.number()?) {
            (Node::Number(low), Node::Number(high)) if low.compare(high).is_gt() => {
                Err(Fault(at, "the lower bound is above the upper one".into()))
            }
            (low, high) => Ok(Node::Between([value, low, high].into())),
        }
    }

    fn list(&mut self, start: usize, left: &Node) -> Parsed {
        self.tokens.pop();
        let &Node::Property(property) = left else {
            return Err(Fault(start, "only a property can be IN a list".into()));
        };
        self.require("(")?;
        let mut texts = BTreeSet::from([self.text()?]);
        while self.take(",") {
            texts.insert(self.text()?);
        }
        self.require(")")?;
        Ok(Node::In(property, texts))
    }

    fn search(&mut self, within: Node, search: Search, is_negated: bool) -> Parsed {
        self.tokens.pop();
        Ok(Node::Search { within: within.into(), search, text: self.text()?, is_negated })
    }

    fn unary(&mut self) -> Parsed {
        let at = self.at();
        if self.take("+") {
            self.nested(at, Self::unary)
        } else if self.take("-") {
            Ok(match self.nested(at, Self::unary)? {
                Node::Number(Number::Whole(whole)) => Node::Number(Number::Whole(-whole)),
                Node::Number(Number::Real(real)) => Node::Number(Number::Real(-real)),
                _ => Node::Negate,
            })
        } else if self.take("NOT") {
            Ok(Node::Not(as_condition(self.at(), self.nested(at, Self::unary)?)?.into()))
        } else if self.take("(") {
            let inner = self.nested(at, Self::or)?;
            self.require(")").map(|()| inner)
        } else {
            self.primary()
        }
    }

    fn primary(&mut self) -> Parsed {
        let node = match *self.peek() {
            Token::Text(_) => return self.text().map(Node::Text),
            Token::Number(number) => Node::Number(number),
            Token::Fixed("TRUE") => Node::Bool(true),
            Token::Fixed("FALSE") => Node::Bool(false),
            Token::Fixed("NULL") => Node::Null,
            Token::Name(name) => {
                let unused = self.names.len();
                Node::Property(*self.names.entry(name.into()).or_insert(unused))
            }
            _ => return self.expected("a property or a value"),
        };
        self.tokens.pop();
        Ok(node)
    }
}
