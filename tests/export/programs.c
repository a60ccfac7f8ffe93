/* Calls a library that takes a tree and an int, writes an argument, raises, and returns a list. */

/* As a header of the first release leaves things. */
#include "older.h"

#include <stdio.h>

#include "collect.h"

int main(void) {
    int32_t x[] = {3, -1, 4, -1, 5}, scale[] = {10}, seen[] = {100}, kept[4] = {0};
    int64_t length = -1, total = -1;
    int status = collect(x, scale, seen, 5, kept, 4, &length, &total, 5, NULL);
    printf("%d %d %d %d %d %d %d\n", status, (int)length, kept[0], kept[2], kept[3], seen[0], (int)total);
    status = collect(x, scale, seen, 5, kept, 2, &length, &total, 5, NULL);
    printf("%d %d\n", status == LW_ERROR_CAPACITY, (int)length);
    x[1] = 0;
    printf("%d\n", collect(x, scale, seen, 5, kept, 4, &length, &total, 5, NULL) == LW_ERROR_RAISED);
    printf("%d\n", collect(x + 2, scale, seen, 4, kept, 4, &length, &total, 3, NULL) == LW_ERROR_INDEX);
    printf("%d\n", collect(x, scale, x + 4, 5, kept, 4, &length, &total, 5, NULL) == LW_ERROR_POINTER);
    return 0;
}
