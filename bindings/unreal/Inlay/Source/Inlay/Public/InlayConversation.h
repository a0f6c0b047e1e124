#pragma once

#include "CoreMinimal.h"
#include "UObject/Object.h"

#include <inlay.hpp>

#include "InlayConversation.generated.h"

/** One character's chat. It runs one request at a time. Keep it in a variable, or it is collected. */
UCLASS(BlueprintType)
class INLAY_API UInlayConversation : public UObject
{
    GENERATED_BODY()

public:
    /** Wraps a session, or logs its error and returns null. */
    static UInlayConversation* Create(UObject* Outer, inlay::Result<inlay::Session> Made);

    /** Makes a conversation with the same past, at once. The two share that part of their memory. */
    UFUNCTION(BlueprintCallable, Category = "Inlay")
    UInlayConversation* Fork();

    /** Gives bytes for a property of a USaveGame, which Load Conversation takes. On failure it logs why. */
    UFUNCTION(BlueprintCallable, Category = "Inlay")
    bool SaveToBytes(TArray<uint8>& OutBytes);

    /** For the rest of the C++ API. */
    inlay::Session Session;
};
