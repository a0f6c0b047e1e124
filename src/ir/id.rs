//! Typed indices into a graph's lists.

use std::marker::PhantomData;

use super::{Cache, Graph, Matrix, Program, Rope, Shape, State};

/// An index into one of a graph's lists.
pub struct Id<T>(usize, PhantomData<fn() -> T>);

pub type MatrixId = Id<Matrix>;
pub type VectorId = Id<Vec<f32>>;
pub type RopeId = Id<Rope>;
pub type CacheId = Id<Cache>;
pub type StateId = Id<State>;
pub type ProgramId = Id<Program>;
pub type ValueId = Id<Shape>;

impl<T> Id<T> {
    pub const fn new(index: usize) -> Self {
        Self(index, PhantomData)
    }

    pub fn index(self) -> usize {
        self.0
    }
}

impl<T> Clone for Id<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Id<T> {}

impl<T> PartialEq for Id<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> std::fmt::Debug for Id<T> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "#{}", self.0)
    }
}

/// A thing that a graph keeps a list of.
pub trait Listed: Sized {
    fn list(graph: &Graph) -> &Vec<Self>;
    fn list_mut(graph: &mut Graph) -> &mut Vec<Self>;
}

macro_rules! listed {
    ($($type:ty => $list:ident),+) => {$(
        impl Listed for $type {
            fn list(graph: &Graph) -> &Vec<Self> {
                &graph.$list
            }

            fn list_mut(graph: &mut Graph) -> &mut Vec<Self> {
                &mut graph.$list
            }
        }
    )+};
}

listed!(Matrix => matrices, Vec<f32> => vectors, Rope => ropes, Cache => caches, State => states);
listed!(Program => programs, Shape => values);

impl Graph {
    pub fn add<T: Listed>(&mut self, item: T) -> Id<T> {
        T::list_mut(self).push(item);
        Id::new(T::list(self).len() - 1)
    }
}

impl<T: Listed> std::ops::Index<Id<T>> for Graph {
    type Output = T;

    fn index(&self, id: Id<T>) -> &T {
        &T::list(self)[id.0]
    }
}
