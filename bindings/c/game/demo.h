/* Plays the game by itself: it asks, saves in mid-sentence, hears the answers out, loads, and hears them again. */

#ifndef DEMO_H
#define DEMO_H

#include "village.h"

typedef enum { NO_ACTION, ASK, SAVE, LOAD, QUIT } Action;

typedef struct {
    Action last;
    Scene first_time;
    /* The load took the first villager's speech back to its beginning. */
    bool has_gone_back;
} Demo;

/* What the player does in this frame. */
Action demo_next(Demo *demo, const Village *village);

#endif
