/* A 3x3 convolution with the BatchNorm, shortcut and ReLU before it, on one CPU core.

   It is F(4x4, 3x3) of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016), whose
   names for the matrices A, B and G are kept. A 6x6 tile of the input gives 4x4 outputs for 36 products in
   place of 144. The backward pass is the transpose of the same steps.

   Images are channels-last. A few at a time go through all steps, so that they stay in the cache.
   The compiler is given INPUTS and OUTPUTS, the channels, so that it can keep the sums in registers.
   Both are 16, 32 or 64, and a layer that doubles its channels has a stride of 2.

   All tensors and sums are float32. If BFLOAT16 is 1, the maps and their gradients are rounded to that format,
   in the same places as on a GPU. */

#include <stdlib.h>
#include <string.h>

#ifdef __AVX512F__
enum { LANES = 16, ACCUMULATORS = 16, WIDEST = 4 };
#else
enum { LANES = 8, ACCUMULATORS = 8, WIDEST = 2 };
#endif
/* A stride of 2 keeps outputs 0 and 2 of a tile's four, which do not depend on its last row and column. */
enum { STRIDE = OUTPUTS / INPUTS, SIDE = STRIDE == 1 ? 6 : 5, OUT_SIDE = 4 / STRIDE, POSITIONS = SIDE * SIDE };
/* A panel is the matrix of one position in the tile, and a block has all positions' panels for TILES tiles.
   The extra cache line spreads the panels over the cache's sets. */
enum { TILES = 32, LINE = 16, FILTER = INPUTS * OUTPUTS, FILTER_PANEL = FILTER + LINE };
enum { IN_PANEL = TILES * INPUTS + LINE, OUT_PANEL = TILES * OUTPUTS + LINE };

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int mask __attribute__((vector_size(4 * LANES)));
typedef unsigned bits __attribute__((vector_size(4 * LANES)));
#define AT(pointer) (*(vec *)(pointer))
#define INLINE static inline __attribute__((always_inline))
/* Inlined into their callers, the products run out of registers. */
#define APART static __attribute__((noinline))
#define UNROLLED _Pragma("GCC unroll 16") for

/* One convolution; `Layer` in calls.py has the same fields. Tensors that a pass does not need are null.
   Its input is relu(norm(source) + shortcut), or `source` itself if there is no norm. */
typedef struct {
    long images, height, width;
    const float *source, *norm, *shortcut;
    float *input;        /* Where to keep the input. Without it, the backward pass computes it again. */
    const float *weight; /* 3 x 3 x INPUTS x OUTPUTS forward, and 3 x 3 x OUTPUTS x INPUTS backward. */
    float *output;
    double *sums;
    /* Backward only. `gradient` is that of the BatchNorm after the output. `slopes` has four rows, and the
       output's own gradient is gradient * slopes[0] + (output - slopes[1]) * slopes[2] + slopes[3]. */
    const float *gradient, *slopes;
    const float *bypass; /* The gradient that reaches the input through a shortcut. */
    float *weight_gradient, *norm_gradient;
} Layer;

INLINE long least(long a, long b) { return a < b ? a : b; }

/* A norm has three rows: each channel's mean, scale and shift. */
INLINE vec normalised(vec value, const float *norm, long channels, long c) {
    return (value - AT(norm + c)) * AT(norm + channels + c) + AT(norm + 2 * channels + c);
}

/* A NaN passes, as it does in torch, so that a run which diverges is seen to. */
INLINE vec where_positive(vec gate, vec value) { return (vec)((mask)value & ~(gate <= 0)); }

/* A bfloat16 is the upper half of a float32. Ties go to the even one. */
INLINE vec rounded(vec value) {
    return BFLOAT16 ? (vec)(((bits)value + 0x7fff + ((bits)value >> 16 & 1)) & 0xffff0000) : value;
}

/* Sums over one image are float32, and those over the batch float64. */
INLINE void add_sums(double *sums, long channels, const float *first, const float *second) {
    for (long c = 0; c < channels; c++) sums[c] += first[c], sums[channels + c] += second[c];
}

/* ---- The transforms. A name that ends in t is of a transposed matrix. ---- */

INLINE void times_bt(const vec d[6], vec v[6]) {
    vec even = d[4] - 4 * d[2], odd = d[3] - 4 * d[1], far_even = d[4] - d[2], far_odd = d[3] - d[1];
    v[0] = far_even + 4 * (d[0] - d[2]);
    v[1] = even + odd, v[2] = even - odd;
    v[3] = far_even + 2 * far_odd, v[4] = far_even - 2 * far_odd;
    v[5] = d[5] - d[3] - 4 * far_odd;
}

INLINE void times_b(const vec v[6], vec d[6]) {
    vec sum = v[1] + v[2], gap = v[1] - v[2], far_sum = v[3] + v[4], far_gap = v[3] - v[4];
    d[0] = 4 * v[0];
    d[1] = 4 * (v[5] - gap) - 2 * far_gap;
    d[2] = -far_sum - 4 * sum - 5 * v[0];
    d[3] = gap + 2 * far_gap - 5 * v[5];
    d[4] = v[0] + sum + far_sum;
    d[5] = v[5];
}

INLINE void times_at(const vec m[6], vec y[6]) {
    vec sum = m[1] + m[2], gap = m[1] - m[2], far_sum = m[3] + m[4], far_gap = m[3] - m[4];
    y[0] = m[0] + sum + far_sum;
    y[1] = gap + 2 * far_gap;
    y[2] = sum + 4 * far_sum;
    y[3] = gap + 8 * far_gap + m[5];
    if (STRIDE == 2) y[1] = y[2];
}

INLINE void times_a(const vec y[6], vec m[6]) {
    if (STRIDE == 2) {
        m[0] = y[0], m[1] = m[2] = y[0] + y[1], m[3] = m[4] = y[0] + 4 * y[1];
        return;
    }
    vec even = y[0] + y[2], odd = y[1] + y[3], far_even = y[0] + 4 * y[2], far_odd = y[1] + 4 * y[3];
    m[0] = y[0];
    m[1] = even + odd, m[2] = even - odd;
    m[3] = far_even + 2 * far_odd, m[4] = far_even - 2 * far_odd;
    m[5] = y[3];
}

INLINE void times_g(const vec g[6], vec u[6]) {
    const float sixth = 1.f / 6;
    vec even = g[0] + g[2], far_even = 0.25f * g[0] + g[2];
    u[0] = 0.25f * g[0];
    u[1] = -sixth * (even + g[1]), u[2] = -sixth * (even - g[1]);
    u[3] = sixth * (far_even + 0.5f * g[1]), u[4] = sixth * (far_even - 0.5f * g[1]);
    u[5] = g[2];
}

INLINE void times_gt(const vec u[6], vec g[6]) {
    const float sixth = 1.f / 6;
    vec sum = u[1] + u[2], gap = u[1] - u[2], far_sum = u[3] + u[4], far_gap = u[3] - u[4];
    g[0] = 0.25f * u[0] + sixth * (0.25f * far_sum - sum);
    g[1] = sixth * (0.5f * far_gap - gap);
    g[2] = sixth * (far_sum - sum) + u[5];
}

typedef void Transform(const vec *, vec *);

/* `size` x `size` vectors, whose rows and columns lie that far apart. */
typedef struct { float *first; int size; long row, column; } Square;

INLINE float *cell(Square square, int i, int j) { return square.first + i * square.row + j * square.column; }

INLINE void along_both_axes(Transform transform, Square from, Square to, int adds) {
    vec half[6][6] = {0}, line[6] = {0}, result[6];
    UNROLLED(int j = 0; j < from.size; j++) {
        UNROLLED(int i = 0; i < from.size; i++) line[i] = AT(cell(from, i, j));
        transform(line, result);
        UNROLLED(int i = 0; i < to.size; i++) half[i][j] = result[i];
    }
    UNROLLED(int i = 0; i < to.size; i++) {
        transform(half[i], result);
        UNROLLED(int j = 0; j < to.size; j++)
            AT(cell(to, i, j)) = adds ? AT(cell(to, i, j)) + result[j] : result[j];
    }
}

/* From 3 x 3 weights to their panels, or back. */
INLINE void transform_filters(float *weights, float *panels, int back) {
    for (long at = 0; at < FILTER; at += LANES) {
        Square small = {weights + at, 3, 3 * FILTER, FILTER};
        Square large = {panels + at, SIDE, SIDE * FILTER_PANEL, FILTER_PANEL};
        if (back) along_both_axes(times_gt, large, small, 0);
        else along_both_axes(times_g, small, large, 0);
    }
}

/* ---- Memory ---- */

/* What the next images will need. Fetching it during arithmetic hides the wait. */
typedef struct { const float *next[6], *end[6]; int count; } Coming;

static void expect(Coming *coming, const float *tensor, long image_size, long first, long last) {
    if (!tensor) return;
    coming->next[coming->count] = tensor + first * image_size;
    coming->end[coming->count++] = tensor + last * image_size;
}

INLINE void fetch_some(Coming *coming) {
    enum { LINES = 6 };
    for (; coming->count; coming->count--) {
        const float **next = coming->next + coming->count - 1;
        if (*next >= coming->end[coming->count - 1]) continue;
        UNROLLED(int line = 0; line < LINES; line++) __builtin_prefetch(*next + line * LINE, 0, 2);
        *next += LINES * LINE;
        return;
    }
}

/* A strip is one row of an image's tiles, and a canvas holds the pixels of one strip. An input's canvas has
   six rows with their border, of which the last two are the next strip's first. The blocks hold `images` images. */
typedef struct {
    long down, across, images, panels, in_row, out_row, out_height, out_width, in_size, out_size;
    float *in_tiles, *out_tiles, *in_canvas, *gradient_canvas, *out_canvas, *filters, *filter_gradient;
    Coming coming;
} Work;

/* All of its memory is one allocation, which starts with `in_tiles`. */
static int start(Work *work, const Layer *layer) {
    work->down = (layer->height + 3) / 4, work->across = (layer->width + 3) / 4;
    long each = work->down * work->across;
    work->images = (TILES + each - 1) / each;
    work->panels = (work->images * each + TILES - 1) / TILES * POSITIONS;
    work->in_row = (4 * work->across + 2) * INPUTS, work->out_row = OUT_SIDE * work->across * OUTPUTS;
    work->out_height = (layer->height - 1) / STRIDE + 1, work->out_width = (layer->width - 1) / STRIDE + 1;
    work->in_size = layer->height * layer->width * INPUTS;
    work->out_size = work->out_height * work->out_width * OUTPUTS;
    long zeroed = work->panels * (IN_PANEL + OUT_PANEL) + 2 * 6 * work->in_row + OUT_SIDE * work->out_row;
    /* The spare panel is for the last product to fetch ahead into. */
    if (!(work->in_tiles = aligned_alloc(4 * LINE, 4 * (zeroed + (2 * POSITIONS + 1) * FILTER_PANEL)))) return 0;
    memset(work->in_tiles, 0, 4 * zeroed);
    work->out_tiles = work->in_tiles + work->panels * IN_PANEL;
    work->in_canvas = work->out_tiles + work->panels * OUT_PANEL;
    work->gradient_canvas = work->in_canvas + 6 * work->in_row;
    work->out_canvas = work->gradient_canvas + 6 * work->in_row;
    work->filters = work->out_canvas + OUT_SIDE * work->out_row;
    work->filter_gradient = work->filters + POSITIONS * FILTER_PANEL;
    transform_filters((float *)layer->weight, work->filters, 0);
    return 1;
}

/* From a canvas to the tiles of the blocks' `strip`th strip, or back. */
INLINE void transform_strip(Work *work, Transform transform, float *canvas, int is_input, long strip, int back) {
    const long channels = is_input ? INPUTS : OUTPUTS, panel = is_input ? IN_PANEL : OUT_PANEL;
    float *tiles = is_input ? work->in_tiles : work->out_tiles;
    Square pixels = {canvas, is_input ? SIDE : OUT_SIDE, is_input ? work->in_row : work->out_row, channels};
    for (size_t x = 0, number = strip * work->across; x < (size_t)work->across; x++, number++)
        for (long c = 0; c < channels; c += LANES) {
            long at = number / TILES * POSITIONS * panel + number % TILES * channels + c;
            Square tile = {tiles + at, SIDE, SIDE * panel, panel};
            pixels.first = canvas + (is_input ? 4 : OUT_SIDE) * x * channels + c;
            /* Input tiles overlap, so their gradients add up. */
            if (back) along_both_axes(transform, tile, pixels, is_input);
            else along_both_axes(transform, pixels, tile, 0);
            fetch_some(&work->coming);
        }
}

/* ---- Matrix products ---- */

/* `next` is a panel of the same size that is needed soon, if any. */
typedef struct { float *first; long row, column; const float *next; } Matrix;

INLINE void fetch_next(Matrix matrix, long fetched, long wanted, long line) {
    if (matrix.next && line * LINE < wanted) __builtin_prefetch(matrix.next + fetched * wanted + line * LINE);
}

/* c = a b, or c += a b. The columns of b and c are adjacent. Each round fetches a share of the next panels. */
INLINE void product(Matrix a, Matrix b, Matrix c, long rows, long depth, long columns, int adds, Coming *coming) {
    enum { ROUND = 8 };
    const int wide = least(columns / LANES, WIDEST), tall = ACCUMULATORS / wide;
    const long rounds = rows * depth * columns / (ACCUMULATORS * LANES * ROUND);
    for (long row = 0, round = 0; row < rows; row += tall)
        for (long column = 0; column < columns; column += wide * LANES) {
            vec sums[ACCUMULATORS];
            UNROLLED(int i = 0; i < ACCUMULATORS; i++) sums[i] = (vec){0};
            const float *left = a.first + row * a.row, *right = b.first + column;
            _Pragma("GCC unroll 1") for (long done = 0; done < depth; done += ROUND, round++) {
                fetch_some(coming);
                UNROLLED(int k = 0; k < ROUND; k++, left += a.column, right += b.row) {
                    fetch_next(a, round, rows * depth / rounds, k);
                    fetch_next(b, round, depth * columns / rounds, k);
                    fetch_next(c, round, rows * columns / rounds, k);
                    UNROLLED(int i = 0; i < tall; i++)
                        UNROLLED(int j = 0; j < wide; j++)
                            sums[i * wide + j] += left[i * a.row] * AT(right + j * LANES);
                }
            }
            UNROLLED(int i = 0; i < tall; i++)
                UNROLLED(int j = 0; j < wide; j++) {
                    float *place = c.first + (row + i) * c.row + column + j * LANES;
                    if (adds) sums[i * wide + j] += AT(place);
                    AT(place) = sums[i * wide + j];
                }
        }
}

INLINE Matrix panel_of(float *panels, long size, long number, long columns) {
    return (Matrix){panels + number * size, columns, 1, panels + (number + 1) * size};
}

APART void multiply_forward(Work *work) {
    for (long p = 0; p < work->panels; p++) {
        Matrix in = panel_of(work->in_tiles, IN_PANEL, p, INPUTS);
        Matrix out = panel_of(work->out_tiles, OUT_PANEL, p, OUTPUTS);
        Matrix filters = panel_of(work->filters, FILTER_PANEL, p % POSITIONS, OUTPUTS);
        product(in, filters, out, TILES, INPUTS, OUTPUTS, 0, &work->coming);
    }
}

/* The input tiles give way to their gradient, if that is wanted. */
APART void multiply_backward(Work *work, int to_input) {
    for (long p = 0; p < work->panels; p++) {
        Matrix in = panel_of(work->in_tiles, IN_PANEL, p, INPUTS);
        Matrix out = panel_of(work->out_tiles, OUT_PANEL, p, OUTPUTS);
        Matrix filters = panel_of(work->filters, FILTER_PANEL, p % POSITIONS, INPUTS);
        Matrix filter_gradient = panel_of(work->filter_gradient, FILTER_PANEL, p % POSITIONS, OUTPUTS);
        Matrix transposed = {in.first, 1, INPUTS}, out_alone = {out.first, OUTPUTS, 1};
        product(transposed, out_alone, filter_gradient, INPUTS, TILES, OUTPUTS, 1, &work->coming);
        if (to_input) product(out, filters, in, TILES, OUTPUTS, INPUTS, 0, &work->coming);
    }
}

/* ---- One image: the `n`th of the batch, in a `slot` of the blocks ---- */

/* An input's canvas moves down by one strip. Above the first, it is empty. */
INLINE void advance(Work *work, float *canvas, long strip) {
    if (strip) memcpy(canvas, canvas + 4 * work->in_row, 4 * 2 * work->in_row);
    else memset(canvas, 0, 4 * 2 * work->in_row);
}

static void read_input(Work *work, Layer layer, long n, long slot) {
    long length = layer.width * INPUTS;
    for (long strip = 0, y = 0, first = n * work->in_size; strip < work->down; strip++) {
        advance(work, work->in_canvas, strip);
        for (; y < 4 * strip + 5; y++, first += length) {
            float *row = work->in_canvas + (y + 1 - 4 * strip) * work->in_row + INPUTS;
            if (y >= layer.height) memset(row, 0, 4 * length);
            else for (long at = 0; at < length; at += LANES) {
                vec value = AT(layer.source + first + at);
                if (layer.norm) {
                    value = normalised(value, layer.norm, INPUTS, at & (INPUTS - 1));
                    if (layer.shortcut) value += AT(layer.shortcut + first + at);
                    value = rounded(where_positive(value, value));
                    if (layer.input) AT(layer.input + first + at) = value;
                }
                AT(row + at) = value;
            }
        }
        transform_strip(work, times_bt, work->in_canvas, 1, slot * work->down + strip, 0);
    }
}

static void write_output(Work *work, Layer layer, long n, long slot) {
    vec sum[OUTPUTS / LANES] = {0}, squares[OUTPUTS / LANES] = {0};
    for (long strip = 0, at = n * work->out_size; strip < work->down; strip++) {
        transform_strip(work, times_at, work->out_canvas, 0, slot * work->down + strip, 1);
        for (long y = 0; y < least(OUT_SIDE, work->out_height - OUT_SIDE * strip); y++)
            for (long x = 0; x < work->out_width; x++)
                UNROLLED(int c = 0; c < OUTPUTS; c += LANES, at += LANES) {
                    vec value = rounded(AT(work->out_canvas + y * work->out_row + x * OUTPUTS + c));
                    AT(layer.output + at) = value;
                    value -= AT(layer.output + c);
                    sum[c / LANES] += value, squares[c / LANES] += value * value;
                }
    }
    add_sums(layer.sums, OUTPUTS, (float *)sum, (float *)squares);
}

static void read_gradient(Work *work, Layer layer, long n, long slot) {
    long length = work->out_width * OUTPUTS;
    for (long strip = 0, y = 0, first = n * work->out_size; strip < work->down; strip++) {
        for (; y < OUT_SIDE * (strip + 1); y++, first += length) {
            float *row = work->out_canvas + y % OUT_SIDE * work->out_row;
            if (y >= work->out_height) memset(row, 0, 4 * length);
            else for (long at = 0; at < length; at += LANES) {
                long c = at & (OUTPUTS - 1);
                vec value = AT(layer.gradient + first + at) * AT(layer.slopes + c) +
                            normalised(AT(layer.output + first + at), layer.slopes + OUTPUTS, OUTPUTS, c);
                AT(row + at) = rounded(value);
            }
        }
        transform_strip(work, times_a, work->out_canvas, 0, slot * work->down + strip, 0);
    }
}

static void write_gradient(Work *work, Layer layer, long n, long slot) {
    vec sum[INPUTS / LANES] = {0}, moment[INPUTS / LANES] = {0};
    float *canvas = work->gradient_canvas;
    for (long strip = 0, y = 0, at = n * work->in_size; strip < work->down; strip++) {
        advance(work, canvas, strip);
        memset(canvas + 2 * work->in_row, 0, 4 * 4 * work->in_row);
        transform_strip(work, times_b, canvas, 1, slot * work->down + strip, 1);
        /* The next strip still adds to the last two rows. */
        for (; y < (strip + 1 < work->down ? 4 * strip + 3 : layer.height); y++)
            for (long x = 0; x < layer.width; x++)
                UNROLLED(int c = 0; c < INPUTS; c += LANES, at += LANES) {
                    vec value = AT(canvas + (y + 1 - 4 * strip) * work->in_row + (x + 1) * INPUTS + c);
                    vec source = AT(layer.source + at);
                    if (layer.bypass) value += AT(layer.bypass + at);
                    if (layer.input) value = where_positive(AT(layer.input + at), value);
                    else value = where_positive(normalised(source, layer.norm, INPUTS, c), value);
                    AT(layer.norm_gradient + at) = value = rounded(value);
                    sum[c / LANES] += value, moment[c / LANES] += value * (source - AT(layer.norm + c));
                }
    }
    add_sums(layer.sums, INPUTS, (float *)sum, (float *)moment);
}

/* ---- What Python calls. Each returns 0 if memory ran out. ---- */

/* `sums` gains each channel's sum of output - output[0], and of its square. Taken about a value of the data,
   they do not cancel in the variance. */
int forward(const Layer *given) {
    Layer layer = *given;
    Work work;
    if (!start(&work, given)) return 0;
    for (long first = 0; first < layer.images; first += work.images) {
        long last = least(first + work.images, layer.images), then = least(last + work.images, layer.images);
        work.coming.count = 0;
        expect(&work.coming, layer.input, work.in_size, last, then);
        expect(&work.coming, layer.shortcut, work.in_size, last, then);
        expect(&work.coming, layer.source, work.in_size, last, then);
        expect(&work.coming, layer.output, work.out_size, first, last);
        for (long n = first; n < last; n++) read_input(&work, layer, n, n - first);
        multiply_forward(&work);
        for (long n = first; n < last; n++) write_output(&work, layer, n, n - first);
    }
    free(work.in_tiles);
    return 1;
}

/* `weight_gradient` becomes 3 x 3 x INPUTS x OUTPUTS. With a norm, `norm_gradient` becomes the gradient of
   its result, and `sums` gains each channel's sum of that, and of that times source - mean. */
int backward(const Layer *given) {
    Layer layer = *given, reading = layer;
    if (layer.input) reading.source = layer.input, reading.norm = NULL;
    Work work;
    if (!start(&work, given)) return 0;
    memset(work.filter_gradient, 0, 4 * POSITIONS * FILTER_PANEL);
    for (long first = 0; first < layer.images; first += work.images) {
        long last = least(first + work.images, layer.images), then = least(last + work.images, layer.images);
        work.coming.count = 0;
        expect(&work.coming, layer.output, work.out_size, last, then);
        expect(&work.coming, layer.gradient, work.out_size, last, then);
        expect(&work.coming, reading.source, work.in_size, last, then);
        expect(&work.coming, layer.input ? layer.source : NULL, work.in_size, first, last);
        expect(&work.coming, layer.bypass, work.in_size, first, last);
        expect(&work.coming, layer.norm_gradient, work.in_size, first, last);
        /* Where the last images do not fill the blocks, those before them must not count again. */
        if (last - first < work.images) memset(work.out_tiles, 0, 4 * work.panels * OUT_PANEL);
        for (long n = first; n < last; n++) {
            read_input(&work, reading, n, n - first);
            read_gradient(&work, layer, n, n - first);
        }
        multiply_backward(&work, layer.norm != NULL);
        for (long n = first; layer.norm && n < last; n++) write_gradient(&work, layer, n, n - first);
    }
    transform_filters(layer.weight_gradient, work.filter_gradient, 1);
    free(work.in_tiles);
    return 1;
}
