#pragma once

#include "CoreMinimal.h"
#include "UObject/Object.h"

#include <inlay.hpp>

#include "InlayConversation.generated.h"

class UInlaySubsystem;

/**
 * One character's chat. It runs one request at a time. Keep it in a variable, or it is collected.
 *
 * Its functions work at once. One that fails returns false or null, and logs why.
 */
UCLASS(BlueprintType)
class INLAY_API UInlayConversation : public UObject
{
    GENERATED_BODY()

public:
    /** Wraps a session, or logs its error and returns null. */
    static UInlayConversation* Create(UInlaySubsystem* Outer, inlay::Result<inlay::Session> Made);

    /** Makes a conversation with the same past, at once. The two share that part of their memory. */
    UFUNCTION(BlueprintCallable, Category = "Inlay")
    UInlayConversation* Fork();

    /** Tells the character what has happened, without a reply. */
    UFUNCTION(BlueprintCallable, Category = "Inlay")
    bool Tell(const FString& Event);

    /** Replaces the system prompt, or gives the chat one. The other messages stay. */
    UFUNCTION(BlueprintCallable, Category = "Inlay")
    bool SetPersona(const FString& Persona);

    /** Ends any reply that is coming, and keeps only the start of the last one that the player has heard. */
    UFUNCTION(BlueprintCallable, Category = "Inlay")
    bool Interrupt(const FString& Heard);

    /** How many messages it has: each persona, event, line and reply is one. A reply counts from its first token. */
    UFUNCTION(BlueprintPure, Category = "Inlay")
    int32 GetMessageCount() const;

    /** Takes back the last messages. */
    UFUNCTION(BlueprintCallable, Category = "Inlay")
    bool Undo(int32 Messages = 2);

    /** Gives bytes for a property of a USaveGame, which Load Conversation takes. */
    UFUNCTION(BlueprintCallable, Category = "Inlay")
    bool SaveToBytes(TArray<uint8>& OutBytes);

    /** For the rest of the C++ API. */
    inlay::Session Session;
};
