/* Stands between the library and Vulkan's loader, to lose the device as a driver does. */

#ifndef VULKAN_H
#define VULKAN_H

/* Makes the `nth` call that could report a lost device do so, counting from 1, and all later ones. */
void plan_loss(long nth);
/* What the chosen call was doing, or NULL until it comes. */
const char *lost_in(void);

int open_instances(void);

#endif
