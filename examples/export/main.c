/* Calls an exported kernel. run.sh makes dense_relu.c and dense_relu.h, then builds this program. */
#include <stdio.h>

#include "dense_relu.h"

enum { ROWS = 3, INPUTS = 64, OUTPUTS = 32 };

int main(void) {
  static float x[ROWS][INPUTS], w[INPUTS][OUTPUTS], y[ROWS][OUTPUTS];
  for (int row = 0; row < ROWS; ++row) x[row][row] = (float)(row + 1);
  for (int k = 0; k < INPUTS; ++k) {
    w[k][0] = -1.0f;
    w[k][1] = (float)(k + 1);
  }

  const int status = dense_relu(&x[0][0], &w[0][0], &y[0][0], ROWS);
  if (status != DENSE_RELU_OK) {
    fprintf(stderr, "dense_relu failed with status %d\n", status);
    return 1;
  }
  for (int row = 0; row < ROWS; ++row) printf("row %d: %.3f %.3f\n", row, y[row][0], y[row][1]);
  return 0;
}
