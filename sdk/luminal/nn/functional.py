"""What `torch.nn.functional` has, under the same names."""

from functools import partial

from luminal.nn import (
    activations,
    attention,
    bags,
    convolution,
    losses,
    norms,
    padding,
    patches,
    pooling,
    resizing,
)
from luminal.nn import linear as dense
from luminal.tensor.tensor import Tensor

relu = Tensor.relu
sigmoid = Tensor.sigmoid
tanh = Tensor.tanh
softmax = Tensor.softmax
log_softmax = Tensor.log_softmax
celu = activations.celu
dropout = activations.dropout
elu = activations.elu
gelu = activations.gelu
glu = activations.glu
hardsigmoid = activations.hardsigmoid
hardswish = activations.hardswish
hardtanh = activations.hardtanh
leaky_relu = activations.leaky_relu
logsigmoid = activations.logsigmoid
mish = activations.mish
prelu = activations.prelu
relu6 = activations.relu6
selu = activations.selu
silu = activations.silu
softplus = activations.softplus
softsign = activations.softsign

scaled_dot_product_attention = attention.scaled_dot_product_attention

bilinear = dense.bilinear
embedding = dense.embedding
embedding_bag = bags.embedding_bag
linear = dense.linear
one_hot = dense.one_hot

batch_norm = norms.batch_norm
cosine_similarity = norms.cosine_similarity
group_norm = norms.group_norm
instance_norm = norms.instance_norm
layer_norm = norms.layer_norm
normalize = norms.normalize
rms_norm = norms.rms_norm

binary_cross_entropy_with_logits = losses.binary_cross_entropy_with_logits
cross_entropy = losses.cross_entropy
l1_loss = losses.l1_loss
mse_loss = losses.mse_loss
nll_loss = losses.nll_loss

pad = padding.pad
fold = patches.fold
unfold = patches.unfold

interpolate = resizing.interpolate
pixel_shuffle = resizing.pixel_shuffle
pixel_unshuffle = resizing.pixel_unshuffle

conv1d = conv2d = conv3d = convolution.conv
conv_transpose1d = conv_transpose2d = conv_transpose3d = convolution.conv_transpose

max_pool1d = partial(pooling.max_pool, 1)
max_pool2d = partial(pooling.max_pool, 2)
max_pool3d = partial(pooling.max_pool, 3)
avg_pool1d = partial(pooling.avg_pool, 1)
avg_pool2d = partial(pooling.avg_pool, 2)
avg_pool3d = partial(pooling.avg_pool, 3)
adaptive_max_pool1d = partial(pooling.adaptive_max_pool, 1)
adaptive_max_pool2d = partial(pooling.adaptive_max_pool, 2)
adaptive_max_pool3d = partial(pooling.adaptive_max_pool, 3)
adaptive_avg_pool1d = partial(pooling.adaptive_avg_pool, 1)
adaptive_avg_pool2d = partial(pooling.adaptive_avg_pool, 2)
adaptive_avg_pool3d = partial(pooling.adaptive_avg_pool, 3)
