/* A 3x3 convolution with the BatchNorm, shortcut and ReLU before it, on one CPU core, in float32.

   It is F(4x4, 3x3) of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016), whose
   names for the matrices A, B and G are kept. A 6x6 tile of the input gives 4x4 outputs for 36 products in
   place of 144. The backward pass is the transpose of the same steps.

   Images are channels-last. A few at a time go through all steps, so that they stay in the cache.
   The compiler is given INPUTS and OUTPUTS, the channels, so that it can keep the sums in registers.
   Both are 16, 32 or 64. */

#include <stdlib.h>
#include <string.h>

#ifdef __AVX512F__
enum { LANES = 16, ACCUMULATORS = 16, WIDEST = 4 };
#else
enum { LANES = 8, ACCUMULATORS = 8, WIDEST = 2 };
#endif
enum { POSITIONS = 36, TILES_AT_ONCE = 32, LINE = 16, FILTER = INPUTS * OUTPUTS };
/* The extra line spreads the tiles over the cache's sets. */
enum { IN_TILE = POSITIONS * INPUTS + LINE, OUT_TILE = POSITIONS * OUTPUTS + LINE };

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int mask __attribute__((vector_size(4 * LANES)));
#define AT(pointer) (*(vec *)(pointer))
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16") for

/* One convolution; `Layer` in calls.py has the same fields. Tensors that a pass does not need are null.
   Its input is relu(norm(source) + shortcut), or `source` itself if there is no norm. */
typedef struct {
    long images, height, width, stride;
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

/* A norm has three rows: each channel's mean, scale and shift. */
INLINE vec normalised(vec value, const float *norm, long channels, long c) {
    return (value - AT(norm + c)) * AT(norm + channels + c) + AT(norm + 2 * channels + c);
}

/* A NaN passes, as it does in torch, so that a run which diverges is seen to. */
INLINE vec where_positive(vec gate, vec value) { return (vec)((mask)value & ~(gate <= 0)); }

/* Sums over one image are float32, and those over the batch float64. */
INLINE void add_sums(double *sums, long channels, long c, vec first, vec second) {
    for (int lane = 0; lane < LANES; lane++) {
        sums[c + lane] += first[lane];
        sums[channels + c + lane] += second[lane];
    }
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
}

INLINE void times_a(const vec y[6], vec m[6]) {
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

/* `size` x `size` vectors, whose rows lie `row` apart. */
typedef struct { float *first; int size; long row; } Square;

INLINE void along_both_axes(Transform transform, Square from, Square to, long column, int adds) {
    vec half[6][6], line[6], result[6];
    UNROLLED(int j = 0; j < from.size; j++) {
        UNROLLED(int i = 0; i < from.size; i++) line[i] = AT(from.first + i * from.row + j * column);
        transform(line, result);
        UNROLLED(int i = 0; i < to.size; i++) half[i][j] = result[i];
    }
    UNROLLED(int i = 0; i < to.size; i++) {
        transform(half[i], result);
        UNROLLED(int j = 0; j < to.size; j++) {
            float *place = to.first + i * to.row + j * column;
            if (adds) result[j] += AT(place);
            AT(place) = result[j];
        }
    }
}

INLINE void transform_filters(Transform transform, const float *from, int size, float *to, int new_size) {
    for (long at = 0; at < FILTER; at += LANES)
        along_both_axes(transform, (Square){(float *)from + at, size, size * FILTER},
                        (Square){to + at, new_size, new_size * FILTER}, FILTER, 0);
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

/* A canvas is one image, with room for its border and for whole tiles. The tiles are of `images` images. */
typedef struct {
    long down, across, images, tiles, row, pixels, out_height, out_width, in_size, out_size;
    float *in_tiles, *out_tiles, *in_canvas, *gradient_canvas, *out_canvas, *filters, *filter_gradient;
    Coming coming;
} Work;

/* All of its memory is one block, which starts with `in_tiles`. */
static int start(Work *work, const Layer *layer) {
    work->down = (layer->height + 3) / 4, work->across = (layer->width + 3) / 4;
    long each = work->down * work->across;
    work->images = (TILES_AT_ONCE + each - 1) / each;
    work->tiles = (work->images * each + 15) / 16 * 16;
    work->row = 4 * work->across + 2, work->pixels = (4 * work->down + 2) * work->row;
    work->out_height = (layer->height - 1) / layer->stride + 1;
    work->out_width = (layer->width - 1) / layer->stride + 1;
    work->in_size = layer->height * layer->width * INPUTS;
    work->out_size = work->out_height * work->out_width * OUTPUTS;
    long zeroed = work->tiles * (IN_TILE + OUT_TILE) + work->pixels * (2 * INPUTS + OUTPUTS);
    if (!(work->in_tiles = aligned_alloc(4 * LINE, 4 * (zeroed + 2 * POSITIONS * FILTER)))) return 0;
    memset(work->in_tiles, 0, 4 * zeroed);
    work->out_tiles = work->in_tiles + work->tiles * IN_TILE;
    work->in_canvas = work->out_tiles + work->tiles * OUT_TILE;
    work->gradient_canvas = work->in_canvas + work->pixels * INPUTS;
    work->out_canvas = work->gradient_canvas + work->pixels * INPUTS;
    work->filters = work->out_canvas + work->pixels * OUTPUTS;
    work->filter_gradient = work->filters + POSITIONS * FILTER;
    transform_filters(times_g, layer->weight, 3, work->filters, 6);
    return 1;
}

/* From the canvas, in squares of `size`, to the tiles of the image in `slot`; or back. */
INLINE void transform_image(Work *work, Transform transform, float *canvas, int size, float *tiles,
                            long channels, long slot, int back) {
    long step = POSITIONS * channels + LINE, row = work->row * channels;
    tiles += slot * work->down * work->across * step;
    for (long y = 0; y < work->down; y++)
        for (long x = 0; x < work->across; x++, tiles += step)
            for (long c = 0; c < channels; c += LANES) {
                Square pixels = {canvas + 4 * (y * row + x * channels) + c, size, row};
                Square tile = {tiles + c, 6, 6 * channels};
                /* Input tiles overlap, so their gradients add up. */
                if (back) along_both_axes(transform, tile, pixels, channels, size == 6);
                else along_both_axes(transform, pixels, tile, channels, 0);
                fetch_some(&work->coming);
            }
}

/* ---- Matrix products ---- */

typedef struct { float *first; long row, column; } Matrix;

/* c = a b, or c += a b. The columns of b and c are adjacent. */
INLINE void product(Matrix a, Matrix b, Matrix c, long rows, long depth, long columns, int adds, Coming *coming) {
    const int wide = columns / LANES < WIDEST ? columns / LANES : WIDEST, tall = ACCUMULATORS / wide;
    for (long row = 0; row < rows; row += tall)
        for (long column = 0; column < columns; column += wide * LANES) {
            vec sums[ACCUMULATORS];
            UNROLLED(int i = 0; i < ACCUMULATORS; i++) sums[i] = (vec){0};
            for (long eight = 0; eight < depth; eight += 8) {
                fetch_some(coming);
                _Pragma("GCC unroll 1") for (long k = eight; k < eight + 8; k++)
                    UNROLLED(int i = 0; i < tall; i++)
                        UNROLLED(int j = 0; j < wide; j++)
                            sums[i * wide + j] += a.first[(row + i) * a.row + k * a.column] *
                                                  AT(b.first + k * b.row + column + j * LANES);
            }
            UNROLLED(int i = 0; i < tall; i++)
                UNROLLED(int j = 0; j < wide; j++) {
                    float *place = c.first + (row + i) * c.row + column + j * LANES;
                    if (adds) sums[i * wide + j] += AT(place);
                    AT(place) = sums[i * wide + j];
                }
        }
}

static void multiply_forward(Work *work) {
    for (long p = 0; p < POSITIONS; p++) {
        Matrix in = {work->in_tiles + p * INPUTS, IN_TILE, 1}, out = {work->out_tiles + p * OUTPUTS, OUT_TILE};
        Matrix filters = {work->filters + p * FILTER, OUTPUTS};
        product(in, filters, out, work->tiles, INPUTS, OUTPUTS, 0, &work->coming);
    }
}

/* The input tiles give way to their gradient, if that is wanted. */
static void multiply_backward(Work *work, int to_input) {
    for (long p = 0; p < POSITIONS; p++) {
        Matrix in = {work->in_tiles + p * INPUTS, IN_TILE}, out = {work->out_tiles + p * OUTPUTS, OUT_TILE, 1};
        Matrix transposed = {in.first, 1, IN_TILE}, filters = {work->filters + p * FILTER, INPUTS};
        Matrix filter_gradient = {work->filter_gradient + p * FILTER, OUTPUTS};
        product(transposed, out, filter_gradient, INPUTS, work->tiles, OUTPUTS, 1, &work->coming);
        if (to_input) product(out, filters, in, work->tiles, OUTPUTS, INPUTS, 0, &work->coming);
    }
}

/* ---- One image: the `n`th of the batch, in a `slot` of the tiles ---- */

static void read_input(Work *work, Layer layer, long n, long slot) {
    long length = layer.width * INPUTS;
    for (long y = 0, first = n * work->in_size; y < layer.height; y++, first += length) {
        float *row = work->in_canvas + ((y + 1) * work->row + 1) * INPUTS;
        for (long at = 0; at < length; at += LANES) {
            vec value = AT(layer.source + first + at);
            if (layer.norm) {
                value = normalised(value, layer.norm, INPUTS, at & (INPUTS - 1));
                if (layer.shortcut) value += AT(layer.shortcut + first + at);
                value = where_positive(value, value);
                if (layer.input) AT(layer.input + first + at) = value;
            }
            AT(row + at) = value;
        }
    }
    transform_image(work, times_bt, work->in_canvas, 6, work->in_tiles, INPUTS, slot, 0);
}

/* A stride of 2 keeps every other output. */
INLINE float *output_pixel(Work *work, long stride, long y, long x) {
    return work->out_canvas + stride * (y * work->row + x) * OUTPUTS;
}

static void write_output(Work *work, Layer layer, long n, long slot) {
    transform_image(work, times_at, work->out_canvas, 4, work->out_tiles, OUTPUTS, slot, 1);
    for (long c = 0; c < OUTPUTS; c += LANES) {
        vec sum = {0}, squares = {0}, origin = AT((n ? layer.output : work->out_canvas) + c);
        for (long y = 0, at = n * work->out_size + c; y < work->out_height; y++)
            for (long x = 0; x < work->out_width; x++, at += OUTPUTS) {
                vec value = AT(output_pixel(work, layer.stride, y, x) + c);
                AT(layer.output + at) = value;
                sum += value - origin, squares += (value - origin) * (value - origin);
            }
        add_sums(layer.sums, OUTPUTS, c, sum, squares);
    }
}

static void read_gradient(Work *work, Layer layer, long n, long slot) {
    for (long y = 0, at = n * work->out_size; y < work->out_height; y++)
        for (long x = 0; x < work->out_width; x++)
            for (long c = 0; c < OUTPUTS; c += LANES, at += LANES)
                AT(output_pixel(work, layer.stride, y, x) + c) =
                    AT(layer.gradient + at) * AT(layer.slopes + c) +
                    normalised(AT(layer.output + at), layer.slopes + OUTPUTS, OUTPUTS, c);
    transform_image(work, times_a, work->out_canvas, 4, work->out_tiles, OUTPUTS, slot, 0);
}

static void write_gradient(Work *work, Layer layer, long n, long slot) {
    memset(work->gradient_canvas, 0, 4 * work->pixels * INPUTS);
    transform_image(work, times_b, work->gradient_canvas, 6, work->in_tiles, INPUTS, slot, 1);
    for (long c = 0; c < INPUTS; c += LANES) {
        vec sum = {0}, moment = {0}, mean = AT(layer.norm + c);
        for (long y = 0, at = n * work->in_size + c; y < layer.height; y++)
            for (long x = 0; x < layer.width; x++, at += INPUTS) {
                vec value = AT(work->gradient_canvas + ((y + 1) * work->row + x + 1) * INPUTS + c);
                vec source = AT(layer.source + at);
                if (layer.bypass) value += AT(layer.bypass + at);
                if (layer.input) value = where_positive(AT(layer.input + at), value);
                else value = where_positive(normalised(source, layer.norm, INPUTS, c), value);
                AT(layer.norm_gradient + at) = value;
                sum += value, moment += value * (source - mean);
            }
        add_sums(layer.sums, INPUTS, c, sum, moment);
    }
}

/* ---- What Python calls. Each returns 0 if memory ran out. ---- */

INLINE long least(long a, long b) { return a < b ? a : b; }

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
    memset(work.filter_gradient, 0, 4 * POSITIONS * FILTER);
    for (long first = 0; first < layer.images; first += work.images) {
        long last = least(first + work.images, layer.images), then = least(last + work.images, layer.images);
        work.coming.count = 0;
        expect(&work.coming, layer.output, work.out_size, last, then);
        expect(&work.coming, layer.gradient, work.out_size, last, then);
        expect(&work.coming, reading.source, work.in_size, last, then);
        expect(&work.coming, layer.input ? layer.source : NULL, work.in_size, first, last);
        expect(&work.coming, layer.bypass, work.in_size, first, last);
        expect(&work.coming, layer.norm_gradient, work.in_size, first, last);
        for (long n = first; n < last; n++) {
            read_input(&work, reading, n, n - first);
            read_gradient(&work, layer, n, n - first);
        }
        /* Where the last images do not fill the tiles, those before them must not count again. */
        long used = (last - first) * work.down * work.across;
        memset(work.out_tiles + used * OUT_TILE, 0, 4 * (work.tiles - used) * OUT_TILE);
        multiply_backward(&work, layer.norm != NULL);
        for (long n = first; layer.norm && n < last; n++) write_gradient(&work, layer, n, n - first);
    }
    transform_filters(times_gt, work.filter_gradient, 6, layer.weight_gradient, 3);
    free(work.in_tiles);
    return 1;
}
