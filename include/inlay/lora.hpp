// LoRA adapters.

#pragma once

#include "job.hpp"

namespace inlay {

/// An adapter for one model, which a session takes as the option `lora`. Such sessions outlive it.
class Lora : public Handle<il_lora> {
public:
    using Handle::Handle;
};

template <>
inline Result<Lora> Pending<Lora>::take() {
    return detail::Call().make<Lora>(il_job_take_lora, raw());
}

}  // namespace inlay
