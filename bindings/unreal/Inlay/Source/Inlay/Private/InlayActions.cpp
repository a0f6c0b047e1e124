#include "InlayActions.h"

#include "Engine/GameInstance.h"
#include "HAL/FileManager.h"
#include "InlayConversation.h"
#include "InlaySubsystem.h"
#include "InlayText.h"
#include "Kismet/GameplayStatics.h"
#include "Misc/Paths.h"

UInlayAction* UInlayAction::LoadModel(UObject* WorldContextObject, const FString& Path)
{
    const FString InProject = FPaths::IsRelative(Path) ? FPaths::Combine(FPaths::ProjectContentDir(), Path) : Path;
    const FString OnDisk = IFileManager::Get().ConvertToAbsolutePathForExternalAppForRead(*InProject);
    UInlayAction* Action = NewObject<UInlayAction>();
    Action->Prepare(WorldContextObject, nullptr, [OnDisk](FInlayDriver& Driver, inlay::Session&, auto Listener)
    {
        return Driver.LoadModel(InlayText::ToUtf8(OnDisk), {}, std::move(Listener));
    });
    return Action;
}

UInlayAction* UInlayAction::Instruct(UObject* WorldContextObject, UInlayConversation* Conversation,
    const FString& Prompt)
{
    UInlayAction* Action = NewObject<UInlayAction>();
    Action->Prepare(WorldContextObject, Conversation, [Prompt](FInlayDriver& Driver, auto& Session, auto Listener)
    {
        const auto Options = inlay::GenerateOptions().reply(false);
        return Driver.Say(Session, "system", InlayText::ToUtf8(Prompt), Options, std::move(Listener));
    });
    return Action;
}

UInlayAction* UInlayAction::LoadConversation(UObject* WorldContextObject, UInlayConversation* Conversation,
    const TArray<uint8>& Bytes)
{
    UInlayAction* Action = NewObject<UInlayAction>();
    Action->Prepare(WorldContextObject, Conversation, [Bytes](FInlayDriver& Driver, auto& Session, auto Listener)
    {
        const inlay::Span<const uint8> Saved(Bytes.GetData(), static_cast<size_t>(Bytes.Num()));
        return Driver.Restore(Session, Saved, std::move(Listener));
    });
    return Action;
}

UInlayReplyAction* UInlayReplyAction::Say(UObject* WorldContextObject, UInlayConversation* Conversation,
    const FString& Message, int32 MaxTokens, float Temperature)
{
    const auto Options = inlay::GenerateOptions().max_tokens(MaxTokens).temperature(Temperature);
    UInlayReplyAction* Action = NewObject<UInlayReplyAction>();
    Action->Prepare(WorldContextObject, Conversation,
        [Message, Options](FInlayDriver& Driver, auto& Session, auto Listener)
        {
            return Driver.Say(Session, "user", InlayText::ToUtf8(Message), Options, std::move(Listener));
        });
    return Action;
}

void UInlayAction::Prepare(UObject* WorldContextObject, UInlayConversation* Conversation, FBegin InBegin)
{
    RegisterWithGameInstance(WorldContextObject);
    Subsystem = UGameInstance::GetSubsystem<UInlaySubsystem>(UGameplayStatics::GetGameInstance(WorldContextObject));
    Subject = Conversation;
    Begin = std::move(InBegin);
}

void UInlayAction::Activate()
{
    // It was cancelled first, or is running already.
    if (!Begin)
    {
        return;
    }
    if (!Subsystem.IsValid())
    {
        End(OnFailed, TEXT("Inlay's nodes need a game instance."));
        return;
    }

    const TWeakObjectPtr<UInlayAction> Self(this);
    FInlayDriver::FListener Listener;
    Listener.OnText = [Self](std::string_view Piece)
    {
        if (Self.IsValid())
        {
            Self->HandleText(InlayText::FromUtf8(Piece));
        }
    };
    Listener.OnEnd = [Self](const inlay::Result<void>& Outcome, std::string_view Reply)
    {
        if (Self.IsValid())
        {
            const std::string Text = Outcome ? std::string(Reply) : Outcome.error().to_string();
            Self->End(Outcome ? Self->OnFinished : Self->OnFailed, InlayText::FromUtf8(Text));
        }
    };
    inlay::Session NoSession;
    RequestId = Begin(Subsystem->Driver, Subject ? Subject->Session : NoSession, std::move(Listener));
    Begin = nullptr;
}

void UInlayAction::Cancel()
{
    if (Subsystem.IsValid())
    {
        Subsystem->Driver.Cancel(RequestId);
    }
    RequestId = 0;
    Begin = nullptr;
    Super::Cancel();
}

bool UInlayAction::IsActive() const
{
    return RequestId != 0;
}

void UInlayAction::End(FInlayTextPin& Pin, const FString& Text)
{
    RequestId = 0;
    Pin.Broadcast(Text);
    SetReadyToDestroy();
}

void UInlayReplyAction::HandleText(const FString& Piece)
{
    OnText.Broadcast(Piece);
}
