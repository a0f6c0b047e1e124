// inlay for C++17: language models inside your program. SPDX-License-Identifier: MIT OR Apache-2.0
//
// A header-only wrapper of inlay.h, which has each call's rules on threading and errors. Include only this file.
//
// Errors     A call that can fail returns a Result. The wrapper throws only from Result::value(), or if one of its
//            standard containers can't allocate. It needs neither exceptions nor RTTI.
// Ownership  Each object owns a handle, and can be moved but not copied. Destroy them in any order. But destroying a
//            Runtime cancels its jobs, and all that was made from it then fails with ErrorCode::invalid_handle. So
//            declare the Runtime first. Sessions and jobs outlive their Model, and destroying a job cancels it.
// Threading  Any number of threads may call one object, even close(). As with any object, none may be in a call while
//            it is destroyed, moved or assigned to. Changing a set of options or adding to a Source needs sole access.
// Text       UTF-8, in paths too. A NUL is kept in text, and refused in a path, a name, a role or a key.
// Buffers    A function that ends in `_into` allocates nothing in the wrapper unless it fails. It returns the part of
//            your buffer that it filled. The `read_` functions take what fits. For others, too small a buffer is
//            ErrorCode::buffer_too_small.
// Growth     Later versions add members to structs and values to enums, and a later library can return a value that
//            this header doesn't name. Give each switch a default. The namespace `detail` may change.

#pragma once

#include "inlay/library.hpp"
#include "inlay/runtime.hpp"
