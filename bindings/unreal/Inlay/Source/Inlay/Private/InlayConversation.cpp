#include "InlayConversation.h"

#include "InlayDriver.h"
#include "InlayText.h"

UInlayConversation* UInlayConversation::Create(UObject* Outer, inlay::Result<inlay::Session> Made)
{
    if (!Made)
    {
        InlayText::LogError(Made.error());
        return nullptr;
    }
    UInlayConversation* Conversation = NewObject<UInlayConversation>(Outer);
    Conversation->Session = std::move(*Made);
    return Conversation;
}

UInlayConversation* UInlayConversation::Fork()
{
    return Create(GetOuter(), Session.fork());
}

bool UInlayConversation::SaveToBytes(TArray<uint8>& OutBytes)
{
    OutBytes.Reset();
    const auto Saved = FInlayDriver::Save(Session);
    if (!Saved)
    {
        InlayText::LogError(Saved.error());
        return false;
    }
    OutBytes.Append(Saved->data(), static_cast<int32>(Saved->size()));
    return true;
}
