#include "InlayConversation.h"

#include "InlayDriver.h"
#include "InlaySubsystem.h"
#include "InlayText.h"

namespace
{
template <class TValue>
bool HasSucceeded(const inlay::Result<TValue>& Outcome)
{
    if (!Outcome)
    {
        InlayText::LogError(Outcome.error());
    }
    return Outcome.has_value();
}
}

UInlayConversation* UInlayConversation::Create(UInlaySubsystem* Outer, inlay::Result<inlay::Session> Made)
{
    if (!HasSucceeded(Made))
    {
        return nullptr;
    }
    UInlayConversation* Conversation = NewObject<UInlayConversation>(Outer);
    Conversation->Session = std::move(*Made);
    return Conversation;
}

UInlayConversation* UInlayConversation::Fork()
{
    return Create(GetTypedOuter<UInlaySubsystem>(), Session.fork());
}

bool UInlayConversation::Tell(const FString& Event)
{
    return HasSucceeded(FInlayDriver::Tell(Session, InlayText::ToUtf8(Event)));
}

bool UInlayConversation::SetPersona(const FString& Persona)
{
    return HasSucceeded(Session.set_system_prompt(InlayText::ToUtf8(Persona)));
}

bool UInlayConversation::Interrupt(const FString& Heard)
{
    return HasSucceeded(GetTypedOuter<UInlaySubsystem>()->Driver.Interrupt(Session, InlayText::ToUtf8(Heard)));
}

int32 UInlayConversation::GetMessageCount() const
{
    const auto Count = Session.message_count();
    return HasSucceeded(Count) ? static_cast<int32>(*Count) : 0;
}

bool UInlayConversation::Undo(int32 Messages)
{
    if (Messages < 0)
    {
        InlayText::LogError(inlay::Error(inlay::ErrorCode::invalid_argument, "Undo's Messages is negative"));
        return false;
    }
    return HasSucceeded(Session.undo(static_cast<size_t>(Messages)));
}

bool UInlayConversation::SaveToBytes(TArray<uint8>& OutBytes)
{
    OutBytes.Reset();
    const auto Saved = FInlayDriver::Save(Session);
    if (!HasSucceeded(Saved))
    {
        return false;
    }
    OutBytes.Append(Saved->data(), static_cast<int32>(Saved->size()));
    return true;
}
