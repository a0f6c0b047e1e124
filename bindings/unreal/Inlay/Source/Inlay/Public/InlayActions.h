// Blueprint's async nodes.

#pragma once

#include "CoreMinimal.h"
#include "Engine/CancellableAsyncAction.h"
#include "InlayDriver.h"

#include "InlayActions.generated.h"

class UInlayConversation;
class UInlaySubsystem;

// A node takes its data pins from its first delegate, so all share one signature.
DECLARE_DYNAMIC_MULTICAST_DELEGATE_OneParam(FInlayTextPin, const FString&, Text);

/** A request that ends in a later frame. After Cancel, no pin fires. */
UCLASS()
class INLAY_API UInlayAction : public UCancellableAsyncAction
{
    GENERATED_BODY()

public:
    /** It succeeded. Text is the whole reply, if there is one. */
    UPROPERTY(BlueprintAssignable)
    FInlayTextPin OnFinished;

    /** It failed. Text says why. */
    UPROPERTY(BlueprintAssignable)
    FInlayTextPin OnFailed;

    /** Loads a Hugging Face folder or a GGUF file, by a path that is absolute or relative to the Content folder. */
    UFUNCTION(BlueprintCallable, Category = "Inlay",
        meta = (BlueprintInternalUseOnly = "true", WorldContext = "WorldContextObject"))
    static UInlayAction* LoadModel(UObject* WorldContextObject, const FString& Path);

    /** Adds a system message, and runs it without a reply. Fork afterwards to share that work among characters. */
    UFUNCTION(BlueprintCallable, Category = "Inlay",
        meta = (BlueprintInternalUseOnly = "true", WorldContext = "WorldContextObject"))
    static UInlayAction* Instruct(UObject* WorldContextObject, UInlayConversation* Conversation, const FString& Prompt);

    /** Replaces a conversation's past with what Save To Bytes gave. */
    UFUNCTION(BlueprintCallable, Category = "Inlay",
        meta = (BlueprintInternalUseOnly = "true", WorldContext = "WorldContextObject"))
    static UInlayAction* LoadConversation(UObject* WorldContextObject, UInlayConversation* Conversation,
        const TArray<uint8>& Bytes);

    virtual void Activate() override;
    virtual void Cancel() override;
    virtual bool IsActive() const override;

protected:
    using FBegin = std::function<FInlayDriver::FRequestId(FInlayDriver&, inlay::Session&, FInlayDriver::FListener)>;

    /** Says what Activate starts. Without a conversation, its session is "none". */
    void Prepare(UObject* WorldContextObject, UInlayConversation* Conversation, FBegin InBegin);

    virtual void HandleText(const FString& /*Piece*/) {}

private:
    void End(FInlayTextPin& Pin, const FString& Text);

    UPROPERTY()
    TObjectPtr<UInlayConversation> Subject;

    TWeakObjectPtr<UInlaySubsystem> Subsystem;
    FBegin Begin;
    FInlayDriver::FRequestId RequestId = 0;
};

/** A reply that streams. Cancelled, it leaves what was generated so far in the conversation. */
UCLASS()
class INLAY_API UInlayReplyAction : public UInlayAction
{
    GENERATED_BODY()

public:
    /** More of the reply has come. Text is the new part. */
    UPROPERTY(BlueprintAssignable)
    FInlayTextPin OnText;

    /** Says something to a character, and streams the reply. In a full context, the oldest turns make way. */
    UFUNCTION(BlueprintCallable, Category = "Inlay",
        meta = (BlueprintInternalUseOnly = "true", WorldContext = "WorldContextObject"))
    static UInlayReplyAction* Say(UObject* WorldContextObject, UInlayConversation* Conversation,
        const FString& Message, int32 MaxTokens = 128, float Temperature = 0.7f);

protected:
    virtual void HandleText(const FString& Piece) override;
};
