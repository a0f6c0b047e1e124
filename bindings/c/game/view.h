/* Drawing the village, and a graph of what each frame took. */

#ifndef VIEW_H
#define VIEW_H

#include <SDL.h>

#include "village.h"

enum { VIEW_WIDTH = 960, VIEW_HEIGHT = 540, GRAPH_FRAMES = 300 };

#define FRAME_MS (1000.0 / 60)

typedef struct {
    double inlay_ms;
    double drawing_ms;
    /* What happened in it, or NULL. */
    const char *event;
} Frame;

/* The latest frames, in a ring. */
typedef struct {
    Frame frames[GRAPH_FRAMES];
    long count;
    double budget_ms;
} Graph;

void view_draw(SDL_Renderer *renderer, const Village *village, const Graph *graph);
/* Call it after view_draw, and before the frame is presented. */
bool view_save_bitmap(SDL_Renderer *renderer, const char *path);

#endif
